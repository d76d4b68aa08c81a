name: modtests shard
description: Runs one shard of the plan, and uploads its results even when it fails or is cancelled.

inputs:
  shard:
    description: The shard's id, which is matrix.shard.
    required: true
  artifacts:
    description: The plan's output of that name.
    required: true
  args:
    description: Further arguments of `modtests shard`.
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
        SHARD: ${{ inputs.shard }}
        MODTESTS_TORCH: ${{ inputs.torch-version || env.MODTESTS_TORCH }}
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
        key: modtests-pip-${{ runner.os }}-${{ runner.arch }}-${{ inputs.python-version }}-${{ inputs.torch-version }}-${{ steps.look.outputs.build }}-${{ hashFiles(format('{0}noxfile.py', steps.look.outputs.folder), format('{0}*.toml', steps.look.outputs.folder), format('{0}*.lock', steps.look.outputs.folder), format('{0}requirements*.txt', steps.look.outputs.folder)) }}
    - name: Install nox
      id: nox
      shell: bash
      env:
        VERSION: ${{ !steps.look.outputs.no-venv && inputs.python-version || '' }}
        SET_UP: ${{ steps.python.outputs.python-path }}
      run: bash "$GITHUB_ACTION_PATH/../modtests.sh" install_nox
    - name: Download the plan
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: ${{ inputs.artifacts }}-plan
        path: ${{ steps.look.outputs.folder }}test-results
    - name: Run the shard
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        MODTESTS_PYTHON: ${{ steps.nox.outputs.python }}
        MODTESTS_NO_VENV: ${{ steps.look.outputs.no-venv }}
        MODTESTS_TORCH: ${{ inputs.torch-version || env.MODTESTS_TORCH }}
        MODTESTS_TORCH_INDEX: ${{ inputs.torch-index || env.MODTESTS_TORCH_INDEX }}
        MODTESTS_INSTALL: ${{ inputs.install || env.MODTESTS_INSTALL }}
        MODTESTS_ARGS: ${{ inputs.args }}
        SHARD: ${{ inputs.shard }}
      run: exec bash "$GITHUB_ACTION_PATH/../modtests.sh" nox -s shard -- "$SHARD" --out test-results
    - name: Upload its results
      if: always()
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ inputs.artifacts }}-shard-${{ inputs.shard }}-attempt-${{ github.run_attempt }}
        path: ${{ steps.look.outputs.folder }}test-results/shards
        if-no-files-found: error
