# Plans a pytest suite, runs each shard on its backend's runner, and merges one report.
# It runs the sessions of the calling repository's noxfile; `modtests init` writes both.
name: modtests (reusable)

on:
  workflow_call:
    inputs:
      backends:
        description: Backends, with spaces between them. One that needs hardware and has no runner is left out.
        type: string
        default: cpu
      runners:
        description: 'Runner labels by backend, as JSON: {"cuda": ["self-hosted", "gpu"]}. They outrank pyproject.toml.'
        type: string
        default: ""
      runner:
        description: The label of the cheap runner that plans and reports, and runs cpu and sim.
        type: string
        default: ubuntu-latest
      fork-runner:
        description: The one runner that a fork's pull request reaches. Empty lets forks use every runner.
        type: string
        default: ubuntu-latest
      shards:
        description: Shards for each backend. 0 leaves it to target-minutes or pyproject.toml.
        type: number
        default: 0
      target-minutes:
        description: The time that a shard should take, by the history's durations.
        type: number
        default: 0
      python-version:
        description: The Python version.
        type: string
        default: "3.12"
      torch-version:
        description: The torch version, or none. Empty leaves it to the noxfile.
        type: string
        default: ""
      torch-index:
        description: The wheel index for torch in the shard jobs, as a URL, a name such as cu126, or pip.
        type: string
        default: ""
      variant:
        description: A label for this environment, such as py3.12-torch2.11.
        type: string
        default: ""
      install:
        description: A bash command that installs the project, in place of what the noxfile installs.
        type: string
        default: ""
      no-venv:
        description: Use the Python and torch that the backends' runners already have.
        type: boolean
        default: false
      plan-on-backend:
        description: Plan on the backend's own runner, for a suite whose collection depends on the hardware.
        type: boolean
        default: false
      args:
        description: Further arguments of `modtests plan`; pytest's come after `--`.
        type: string
        default: ""
      shard-args:
        description: Further arguments of `modtests shard`.
        type: string
        default: ""
      merge-args:
        description: Further arguments of `modtests merge`.
        type: string
        default: ""
      timeout-minutes:
        description: The time limit of each shard job.
        type: number
        default: 60
      history-days:
        description: How long a copy of the history is kept, in case the cache loses it. 0 keeps none.
        type: number
        default: 30
    outputs:
      verdict:
        description: passed, failed or incomplete.
        value: ${{ jobs.report.outputs.verdict }}
      counts:
        description: A JSON object of total, passed, failed, flaky, skipped, xfailed, quarantined and missing.
        value: ${{ jobs.report.outputs.counts }}

permissions: {}

defaults:
  run:
    shell: bash

env:
  MODTESTS_TORCH: ${{ inputs.torch-version }}
  MODTESTS_INSTALL: ${{ inputs.install }}
  HISTORY_NAME: modtests-history@${{ inputs.backends }}@${{ inputs.variant }}

# Each `runs-on` starts with the test for a fork, so that nothing a job outputs can overrule it.
jobs:
  plan:
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || inputs.plan-on-backend && fromJSON(inputs.runners || '{}')[inputs.backends]
      || inputs.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      artifacts: ${{ steps.plan.outputs.artifacts }}
    env:
      NO_VENV: ${{ inputs.plan-on-backend && inputs.no-venv && '--no-venv' || '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        if: env.NO_VENV == ''
        with:
          python-version: ${{ inputs.python-version }}
      - name: Cache pip's downloads and torch's CPU build
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: runner.environment != 'self-hosted'
        with:
          path: |
            .nox/.cache/torch-*-cpu-*
            ~/.cache/pip
            ~/Library/Caches/pip
            ~/AppData/Local/pip/Cache
          key: modtests-pip-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-${{ inputs.torch-version }}-${{ inputs.plan-on-backend && inputs.backends || 'cpu' }}-${{ hashFiles('noxfile.py', 'pyproject.toml', 'requirements*.txt') }}
      - name: Install nox
        run: python -c 'import nox' 2>/dev/null || python -m pip install --quiet nox
      - name: Restore the history
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .modtests/history.db
          key: ${{ env.HISTORY_NAME }}@
          restore-keys: ${{ env.HISTORY_NAME }}@
      - name: Plan
        id: plan
        env:
          MODTESTS_INPUTS: ${{ toJSON(inputs) }}
          MODTESTS_ARGS: ${{ inputs.args }}
          MODTESTS_TORCH_INDEX: ${{ inputs.plan-on-backend && inputs.torch-index || '' }}
          MODTESTS_FORK_RUNNER: ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner || '' }}
        run: exec python -m nox ${NO_VENV:+"$NO_VENV"} -s github-plan
      - name: Upload the plan
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ steps.plan.outputs.artifacts }}-plan
          path: test-results/plan.json
          if-no-files-found: error
          overwrite: true # The name holds the plan's digest, so this replaces only its equal.

  shard:
    name: shard ${{ matrix.shard }}
    needs: plan
    if: needs.plan.outputs.matrix != '[]'
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrix || '[]') }}
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || matrix.runner }}
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
    env:
      NO_VENV: ${{ inputs.no-venv && '--no-venv' || '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        if: env.NO_VENV == ''
        with:
          python-version: ${{ inputs.python-version }}
      - name: Cache pip's downloads and torch's CPU build
        uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: runner.environment != 'self-hosted'
        with:
          path: |
            .nox/.cache/torch-*-cpu-*
            ~/.cache/pip
            ~/Library/Caches/pip
            ~/AppData/Local/pip/Cache
          key: modtests-pip-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-${{ inputs.torch-version }}-${{ matrix.backend == 'sim' && 'cpu' || matrix.backend }}-${{ hashFiles('noxfile.py', 'pyproject.toml', 'requirements*.txt') }}
      - name: Install nox
        run: python -c 'import nox' 2>/dev/null || python -m pip install --quiet nox
      - name: Download the plan
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.artifacts }}-plan
          path: test-results
      - name: Run the shard
        env:
          SHARD: ${{ matrix.shard }}
          MODTESTS_ARGS: ${{ inputs.shard-args }}
          MODTESTS_TORCH_INDEX: ${{ inputs.torch-index }}
        # Cancelling signals the step's first process alone, hence `exec`.
        run: exec python -m nox ${NO_VENV:+"$NO_VENV"} -s shard -- "$SHARD" --out test-results
      - name: Upload its results
        if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ needs.plan.outputs.artifacts }}-shard-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: test-results/shards
          if-no-files-found: error

  report:
    needs: [plan, shard]
    if: always() # GitHub counts a skipped required check as passed.
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || inputs.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read # to recover the history when the cache has lost it
    outputs:
      verdict: ${{ steps.gate.outputs.verdict }}
      counts: ${{ steps.gate.outputs.counts }}
    env:
      PLAN_RESULT: ${{ needs.plan.result }}
      SHARD_RESULT: ${{ needs.shard.result }}
      KEEP_HISTORY: >-
        ${{ needs.plan.result == 'success' && !github.event.pull_request
        && (github.event_name == 'schedule' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch)) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: ${{ inputs.python-version }}
          cache: pip
          cache-dependency-path: noxfile.py
      - name: Install modtests
        run: |
          python -c 'import nox' 2>/dev/null || python -m pip install --quiet nox
          python -m nox -s merge --install-only
      - name: Download the plan
        if: needs.plan.result == 'success'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ needs.plan.outputs.artifacts }}-plan
          path: test-results
      - name: Download every attempt of every shard
        if: needs.plan.result == 'success'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ needs.plan.outputs.artifacts }}-shard-*
          path: test-results/shards
      # Restored as late and saved as early as can be: a run that overlaps in between is lost.
      - name: Restore the history
        id: history
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .modtests/history.db
          key: ${{ env.HISTORY_NAME }}@
          restore-keys: ${{ env.HISTORY_NAME }}@
      - name: Recover the history from an earlier run
        if: env.KEEP_HISTORY == 'true' && inputs.history-days > 0 && !steps.history.outputs.cache-matched-key
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
        run: python -m nox -s github-history
      - name: Merge
        id: merge
        continue-on-error: true # The last step decides, once everything is saved.
        env:
          MODTESTS_ARGS: ${{ inputs.merge-args }}
        run: |
          set -- test-results --out test-results --history .modtests/history.db --github
          if [ "$PLAN_RESULT" != success ]; then
            set -- "$@" --problem "The plan job did not succeed ($PLAN_RESULT). Its log has the cause."
          elif [ "$SHARD_RESULT" != success ] && [ "$SHARD_RESULT" != failure ]; then
            set -- "$@" --problem "A shard job was $SHARD_RESULT."
          fi
          mkdir -p test-results
          exec python -m nox -s merge -- "$@"
      - name: Save the history
        if: env.KEEP_HISTORY == 'true' && steps.merge.outputs.verdict
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .modtests/history.db
          key: ${{ env.HISTORY_NAME }}@${{ github.run_id }}-${{ github.run_attempt }}-${{ needs.plan.outputs.artifacts }}
      - name: Keep a copy of the history
        if: env.KEEP_HISTORY == 'true' && steps.merge.outputs.verdict && inputs.history-days > 0
        continue-on-error: true
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ env.HISTORY_NAME }}
          path: .modtests/history.db
          include-hidden-files: true
          overwrite: true
          retention-days: ${{ inputs.history-days }}
      - name: Upload the report
        if: needs.plan.result == 'success'
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ needs.plan.outputs.artifacts }}-report-attempt-${{ github.run_attempt }}
          path: test-results
      - name: Give the verdict
        id: gate
        if: always()
        env:
          VERDICT: ${{ steps.merge.outputs.verdict }}
          MERGE_RESULT: ${{ steps.merge.outcome }}
        run: |
          if [ -z "$VERDICT" ] || { [ "$VERDICT" = passed ] && [ "$SHARD_RESULT $MERGE_RESULT" != "success success" ]; }; then
            VERDICT=incomplete
            echo "**Incomplete.** Plan: $PLAN_RESULT. Shards: $SHARD_RESULT. Merge: $MERGE_RESULT. See their logs." | tee -a "$GITHUB_STEP_SUMMARY"
          fi
          echo "verdict=$VERDICT" | tee -a "$GITHUB_OUTPUT"
          if [ -f test-results/summary.json ]; then
            python -c 'import json, sys; print("counts=" + json.dumps(json.load(sys.stdin.buffer)["counts"]))' \
              < test-results/summary.json >> "$GITHUB_OUTPUT"
          fi
          [ "$VERDICT" = passed ]
