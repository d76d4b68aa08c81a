name: modtests report
description: Merges the shards into one report, keeps the history, and fails unless all passed.

inputs:
  artifacts:
    description: The plan's output of that name.
    required: true
  history:
    description: The plan's output of that name.
    required: true
  plan-result:
    description: How the plan job ended, which is needs.plan.result.
    required: true
  shard-result:
    description: How the shard jobs ended, which is needs.shard.result; or success, if the plan's matrix is empty.
    required: true
  args:
    description: Further arguments of `modtests merge`.
    default: ""
  history-days:
    description: How long each run's record and a spare copy of the history are kept. 0 keeps neither.
    default: "30"
  python-version:
    description: The Python version. Empty takes the runner's own Python.
    default: "3.12"
  working-directory:
    description: The folder of noxfile.py.
    default: .

outputs:
  verdict:
    description: passed, failed or incomplete.
    value: ${{ steps.gate.outputs.verdict }}
  counts:
    description: A JSON object of total, passed, failed, flaky, skipped, xfailed, quarantined and missing.
    value: ${{ steps.gate.outputs.counts }}
  report:
    description: The name of the artifact that holds the report. Empty if there is none.
    value: ${{ steps.upload.outcome == 'success' && format('{0}-report-attempt-{1}', inputs.artifacts, github.run_attempt) || '' }}

runs:
  using: composite
  steps:
    - name: Look at the runner
      id: look
      shell: bash
      env:
        DIRECTORY: ${{ inputs.working-directory }}
        CONTAINER: ${{ job.container.id }}
      run: bash "$GITHUB_ACTION_PATH/../modtests.sh" look
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      id: python
      if: inputs.python-version
      # It has builds for the systems of GitHub's own runners alone.
      continue-on-error: ${{ runner.environment != 'github-hosted' || job.container.id != '' }}
      with:
        python-version: ${{ inputs.python-version }}
        cache: ${{ runner.environment == 'github-hosted' && !job.container.id && 'pip' || '' }}
        cache-dependency-path: ${{ steps.look.outputs.folder }}noxfile.py
    - name: Install nox
      id: nox
      shell: bash
      env:
        VERSION: ${{ inputs.python-version }}
        SET_UP: ${{ steps.python.outputs.python-path }}
      run: bash "$GITHUB_ACTION_PATH/../modtests.sh" install_nox
    - name: Install modtests
      id: install
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        KEEP_HISTORY: >-
          ${{ inputs.plan-result == 'success' && !github.event.pull_request
          && (github.event_name == 'schedule' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch)) }}
      run: |
        echo "keep-history=$KEEP_HISTORY" >> "$GITHUB_OUTPUT"
        exec bash "$GITHUB_ACTION_PATH/../modtests.sh" nox -s github-merge --install-only
    - name: Download the plan
      if: inputs.plan-result == 'success'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: ${{ inputs.artifacts }}-plan
        path: ${{ steps.look.outputs.folder }}test-results
    - name: Download every attempt of every shard
      if: inputs.plan-result == 'success'
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ inputs.artifacts }}-shard-*
        path: ${{ steps.look.outputs.folder }}test-results/shards
    # Jobs that overlap each save a history without the other's run. The next one fetches its record.
    - name: Restore the history
      id: history
      if: inputs.plan-result == 'success'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.look.outputs.folder }}.modtests/history.db
        key: ${{ inputs.history }}@
        restore-keys: ${{ inputs.history }}@
    - name: Recover the history from an earlier run
      if: steps.install.outputs.keep-history == 'true' && inputs.history-days != '0' && !steps.history.outputs.cache-matched-key
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        GH_TOKEN: ${{ github.token }}
        HISTORY_NAME: ${{ inputs.history }}
      run: exec bash "$GITHUB_ACTION_PATH/../modtests.sh" nox -s github-history
    # "Re-run all jobs" deletes the artifacts of earlier attempts, and leaves the cache alone.
    - name: Restore the records of earlier attempts
      if: inputs.plan-result == 'success' && github.run_attempt != '1'
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.look.outputs.folder }}.modtests/records
        key: modtests-records@${{ github.run_id }}@${{ inputs.history }}@
        restore-keys: |
          modtests-records@${{ github.run_id }}@${{ inputs.history }}@${{ inputs.artifacts }}-
          modtests-records@${{ github.run_id }}@${{ inputs.history }}@
    - name: Merge
      id: merge
      continue-on-error: true # The last step decides, once everything is saved.
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        MODTESTS_ARGS: ${{ inputs.args }}
        GH_TOKEN: ${{ github.token }}
        HISTORY_NAME: ${{ inputs.plan-result == 'success' && inputs.history-days != '0' && inputs.history || '' }}
        KEEP_HISTORY: ${{ steps.install.outputs.keep-history }}
        DEFAULT_BRANCH: ${{ steps.install.outputs.keep-history == 'true' && github.ref_name || github.event.repository.default_branch }}
        PLAN_RESULT: ${{ inputs.plan-result }}
        SHARD_RESULT: ${{ inputs.shard-result }}
      run: |
        set -- test-results --out test-results --github
        if [ "$PLAN_RESULT" != success ]; then
          set -- "$@" --problem "The plan job did not succeed ($PLAN_RESULT). Its log has the cause."
        elif [ "$SHARD_RESULT" != success ] && [ "$SHARD_RESULT" != failure ]; then
          set -- "$@" --problem "A shard job was $SHARD_RESULT."
        fi
        mkdir -p test-results
        exec bash "$GITHUB_ACTION_PATH/../modtests.sh" nox -s github-merge -- "$@"
    - name: Save the history
      if: steps.install.outputs.keep-history == 'true' && steps.merge.outputs.verdict
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.look.outputs.folder }}.modtests/history.db
        key: ${{ inputs.history }}@${{ github.run_id }}-${{ github.run_attempt }}-${{ inputs.artifacts }}
    - name: Keep a copy of the history
      if: steps.install.outputs.keep-history == 'true' && steps.merge.outputs.verdict && inputs.history-days != '0'
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.history }}
        path: ${{ steps.look.outputs.folder }}.modtests/history.db
        include-hidden-files: true
        overwrite: true
        retention-days: ${{ inputs.history-days }}
    - name: Upload this run's record
      id: record
      if: steps.merge.outputs.recorded && inputs.history-days != '0'
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.history }}+record-${{ inputs.artifacts }}-${{ github.run_attempt }}
        path: ${{ steps.look.outputs.folder }}.modtests/records
        include-hidden-files: true
        retention-days: ${{ inputs.history-days }}
    - name: Upload the flag by which other runs find it
      if: steps.record.outcome == 'success'
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.history }}+runs
        path: ${{ steps.look.outputs.folder }}.modtests/flag.txt
        include-hidden-files: true
        overwrite: true
        retention-days: ${{ inputs.history-days }}
    - name: Save the records for a later attempt
      if: steps.merge.outputs.recorded && inputs.history-days != '0'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.look.outputs.folder }}.modtests/records
        key: modtests-records@${{ github.run_id }}@${{ inputs.history }}@${{ inputs.artifacts }}-${{ github.run_attempt }}
    - name: Upload the report
      id: upload
      if: inputs.plan-result == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifacts }}-report-attempt-${{ github.run_attempt }}
        path: ${{ steps.look.outputs.folder }}test-results
    - name: Give the verdict
      id: gate
      if: always()
      shell: bash
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        SUMMARY: ${{ steps.look.outputs.folder }}test-results/summary.json
        VERDICT: ${{ steps.merge.outputs.verdict }}
        PLAN_RESULT: ${{ inputs.plan-result }}
        SHARD_RESULT: ${{ inputs.shard-result }}
        MERGE_RESULT: ${{ steps.merge.outcome }}
      run: |
        if [ -z "$VERDICT" ] || { [ "$VERDICT" = passed ] && [ "$SHARD_RESULT $MERGE_RESULT" != "success success" ]; }; then
          VERDICT=incomplete
          echo "**Incomplete.** Plan: $PLAN_RESULT. Shards: $SHARD_RESULT. Merge: $MERGE_RESULT. See their logs." | tee -a "$GITHUB_STEP_SUMMARY"
        fi
        echo "verdict=$VERDICT" | tee -a "$GITHUB_OUTPUT"
        if [ -f "$SUMMARY" ]; then
          "$MODTESTS_PYTHON" -c 'import json, sys; print("counts=" + json.dumps(json.load(sys.stdin.buffer)["counts"]))' \
            < "$SUMMARY" >> "$GITHUB_OUTPUT"
        fi
        [ "$VERDICT" = passed ]
