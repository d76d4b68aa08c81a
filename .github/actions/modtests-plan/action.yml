name: modtests plan
description: Lists the tests of a checkout, deals them to shards, and outputs a matrix of shard jobs.

inputs:
  backends:
    description: Backends, with spaces between them. One that needs hardware and has no runner is left out.
    default: cpu
  runners:
    description: 'Runner labels by backend, as JSON: {"cuda": ["self-hosted", "gpu"]}. They outrank pyproject.toml.'
    default: ""
  runner:
    description: The label of the runner for cpu and sim.
    default: ubuntu-latest
  fork-runner:
    description: The one runner that a fork's pull request reaches. Empty lets forks use every runner.
    default: ubuntu-latest
  containers:
    description: Containers by backend, as JSON, for the plan to check before any shard job starts.
    default: ""
  shards:
    description: Shards for each backend. 0 leaves it to target-minutes or pyproject.toml.
    default: "0"
  target-minutes:
    description: The time that a shard should take, by the history's durations.
    default: "0"
  variant:
    description: A label for this environment, such as py3.12-torch2.11.
    default: ""
  plan-on-backend:
    description: This job is on the one backend's own runner, and plans with that backend's torch.
    default: "false"
  only-affected:
    description: A pull request runs only the tests that it can affect, given a checkout with `fetch-depth` 0. The default branch maps them.
    default: "false"
  args:
    description: Further arguments of `modtests plan`; pytest's come after `--`.
    default: ""
  call:
    description: Any text that tells this plan from another with the same inputs in one workflow run.
    default: ""
  torch-version:
    description: The torch version, or none. Empty leaves it to the noxfile and the project's pins.
    default: ""
  torch-index:
    description: The wheel index for torch, as a URL, a name such as cu126, or pip; or JSON of those by backend.
    default: ""
  install:
    description: A bash command that installs the project, in place of what the noxfile installs.
    default: ""
  no-venv:
    description: Use the Python and torch that the runner already has.
    default: "false"
  python-version:
    description: The Python version. Empty takes the runner's own Python.
    default: "3.12"
  working-directory:
    description: The folder of noxfile.py.
    default: .

outputs:
  matrix:
    description: A JSON list for `matrix.include`. Each entry has shard, backend and runner.
    value: ${{ steps.plan.outputs.matrix }}
  artifacts:
    description: What the names of this plan's artifacts start with.
    value: ${{ steps.plan.outputs.artifacts }}
  history:
    description: The name of the history.
    value: modtests-history@${{ inputs.backends }}@${{ inputs.variant }}${{ steps.look.outputs.in-name }}

runs:
  using: composite
  steps:
    - name: Look at the runner
      id: look
      shell: bash
      env:
        DIRECTORY: ${{ inputs.working-directory }}
        CONTAINER: ${{ job.container.id }}
        NO_VENV: ${{ inputs.no-venv }}
      run: bash "$GITHUB_ACTION_PATH/../modtests.sh" look
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      id: python
      if: inputs.python-version && !steps.look.outputs.no-venv
      # It has builds for the systems of GitHub's own runners alone.
      continue-on-error: ${{ runner.environment != 'github-hosted' || job.container.id != '' }}
      with:
        python-version: ${{ inputs.python-version }}
    - name: Cache downloads and torch's CPU build
      uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      if: runner.environment != 'self-hosted'
      with:
        path: |
          ${{ steps.look.outputs.folder }}.nox/.cache/torch-*-cpu-*
          ~/.cache/pip
          ~/.cache/uv
          ~/Library/Caches/pip
          ~/AppData/Local/pip/Cache
        key: modtests-pip-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-${{ inputs.torch-version }}-${{ inputs.plan-on-backend == 'true' && inputs.backends || 'cpu' }}-${{ hashFiles(format('{0}noxfile.py', steps.look.outputs.folder), format('{0}*.toml', steps.look.outputs.folder), format('{0}*.lock', steps.look.outputs.folder), format('{0}requirements*.txt', steps.look.outputs.folder)) }}
    - name: Install nox
      id: nox
      shell: bash
      env:
        VERSION: ${{ !steps.look.outputs.no-venv && inputs.python-version || '' }}
        SET_UP: ${{ steps.python.outputs.python-path }}
      run: bash "$GITHUB_ACTION_PATH/../modtests.sh" install_nox
    - name: Restore the history
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.look.outputs.folder }}.modtests/history.db
        key: modtests-history@${{ inputs.backends }}@${{ inputs.variant }}${{ steps.look.outputs.in-name }}@
        restore-keys: modtests-history@${{ inputs.backends }}@${{ inputs.variant }}${{ steps.look.outputs.in-name }}@
    - name: Plan
      id: plan
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        MODTESTS_NO_VENV: ${{ steps.look.outputs.no-venv }}
        MODTESTS_TORCH: ${{ inputs.torch-version || env.MODTESTS_TORCH }}
        MODTESTS_TORCH_INDEX: ${{ inputs.torch-index || env.MODTESTS_TORCH_INDEX }}
        MODTESTS_INSTALL: ${{ inputs.install || env.MODTESTS_INSTALL }}
        MODTESTS_ARGS: ${{ inputs.args }}
        MODTESTS_INPUTS: ${{ toJSON(inputs) }}
        MODTESTS_FORK_RUNNER: ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner || '' }}
        MODTESTS_BASE: ${{ github.event.pull_request.base.ref }}
        MODTESTS_KEEPS_HISTORY: >-
          ${{ !github.event.pull_request
          && (github.event_name == 'schedule' || github.ref == format('refs/heads/{0}', github.event.repository.default_branch)) }}
      run: exec bash "$GITHUB_ACTION_PATH/../modtests.sh" nox -s github-plan
    - name: Upload the plan
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.plan.outputs.artifacts }}-plan
        path: ${{ steps.look.outputs.folder }}test-results/plan.json
        if-no-files-found: error
        overwrite: true # The name holds the plan's digest, so this replaces only its equal.
