# Plans a pytest suite, runs each shard on its backend's runner, and merges one report.
# Its steps are the actions in the calling repository's .github/actions, which run the sessions of
# its noxfile. `modtests init` writes them all.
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
        description: The Python version. Empty takes each runner's own Python.
        type: string
        default: "3.12"
      torch-version:
        description: The torch version, or none. Empty leaves it to the noxfile and the project's pins.
        type: string
        default: ""
      torch-index:
        description: The wheel index for torch in the shard jobs, as a URL, a name such as cu126, or pip; or JSON of those by backend.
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
      only-affected:
        description: A pull request runs only the tests that it can affect. The default branch runs all, and maps them.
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
        description: How long each run's record and a spare copy of the history are kept. 0 keeps neither.
        type: number
        default: 30
      containers:
        description: 'Containers by backend, as JSON: {"cuda": {"image": "NAME", "options": "--gpus all"}}.'
        type: string
        default: ""
      env:
        description: Environment variables for installing and testing, one NAME=value a line.
        type: string
        default: ""
      submodules:
        description: Whether to check out submodules. true, recursive or false.
        type: string
        default: "false"
      working-directory:
        description: The folder of noxfile.py.
        type: string
        default: .
      max-parallel:
        description: The most shard jobs that run at once. 0 sets no limit.
        type: number
        default: 0
    secrets:
      env:
        description: Secret environment variables, one NAME=value a line. A fork's pull request gets none.
        required: false
      checkout-token:
        description: A token that reads this repository and its private submodules. A fork's pull request gets none.
        required: false
    outputs:
      verdict:
        description: passed, failed or incomplete.
        value: ${{ jobs.report.outputs.verdict }}
      counts:
        description: A JSON object of total, passed, failed, flaky, skipped, xfailed, quarantined and missing.
        value: ${{ jobs.report.outputs.counts }}
      report:
        description: The name of the artifact that holds the report. Empty if there is none.
        value: ${{ jobs.report.outputs.report }}

permissions: {}

env:
  # A private repository can be set to send its secrets to forks, so GitHub's rule is not relied on.
  FROM_FORK: ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && 'true' || 'false' }}
  MODTESTS_ENV: ${{ inputs.env }}

# Each `runs-on` starts with the test for a fork, so that nothing a job outputs can overrule it.
jobs:
  plan:
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || inputs.plan-on-backend && fromJSON(inputs.runners || '{}')[inputs.backends]
      || inputs.runner }}
    container: ${{ inputs.plan-on-backend && fromJSON(inputs.containers || '{}')[inputs.backends] || '' }} # zizmor: ignore[unpinned-images] the caller's to pin
    timeout-minutes: 30
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      artifacts: ${{ steps.plan.outputs.artifacts }}
      history: ${{ steps.plan.outputs.history }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The map may be of any commit of the default branch.
          fetch-depth: ${{ inputs.only-affected && github.event.pull_request && '0' || '1' }}
          submodules: ${{ inputs.submodules }}
          token: ${{ env.FROM_FORK == 'false' && secrets.checkout-token || github.token }}
      - uses: ./.github/actions/modtests-plan # zizmor: ignore[self-repository] act has no $/
        id: plan
        env:
          MODTESTS_SECRETS: ${{ env.FROM_FORK == 'false' && secrets.env || '' }}
        with:
          backends: ${{ inputs.backends }}
          runners: ${{ inputs.runners }}
          runner: ${{ inputs.runner }}
          fork-runner: ${{ inputs.fork-runner }}
          containers: ${{ inputs.containers }}
          shards: ${{ inputs.shards }}
          target-minutes: ${{ inputs.target-minutes }}
          variant: ${{ inputs.variant }}
          plan-on-backend: ${{ inputs.plan-on-backend }}
          only-affected: ${{ inputs.only-affected }}
          args: ${{ inputs.args }}
          call: ${{ toJSON(inputs) }}
          torch-version: ${{ inputs.torch-version }}
          torch-index: ${{ inputs.torch-index }}
          install: ${{ inputs.install }}
          no-venv: ${{ inputs.plan-on-backend && inputs.no-venv }}
          python-version: ${{ inputs.python-version }}
          working-directory: ${{ inputs.working-directory }}

  shard:
    name: shard ${{ matrix.shard }}
    needs: plan
    if: needs.plan.outputs.matrix != '[]'
    strategy:
      fail-fast: false
      max-parallel: ${{ inputs.max-parallel || 256 }}
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.matrix || '[]') }}
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || matrix.runner }}
    container: ${{ fromJSON(inputs.containers || '{}')[matrix.backend] || '' }} # zizmor: ignore[unpinned-images] the caller's to pin
    timeout-minutes: ${{ inputs.timeout-minutes }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: ${{ inputs.submodules }}
          token: ${{ env.FROM_FORK == 'false' && secrets.checkout-token || github.token }}
      - uses: ./.github/actions/modtests-shard # zizmor: ignore[self-repository] act has no $/
        env:
          MODTESTS_SECRETS: ${{ env.FROM_FORK == 'false' && secrets.env || '' }}
        with:
          shard: ${{ matrix.shard }}
          artifacts: ${{ needs.plan.outputs.artifacts }}
          args: ${{ inputs.shard-args }}
          torch-version: ${{ inputs.torch-version }}
          torch-index: ${{ inputs.torch-index }}
          install: ${{ inputs.install }}
          no-venv: ${{ inputs.no-venv }}
          python-version: ${{ inputs.python-version }}
          working-directory: ${{ inputs.working-directory }}

  report:
    needs: [plan, shard]
    if: always() # GitHub counts a skipped required check as passed.
    runs-on: >-
      ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && inputs.fork-runner
      || inputs.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
      actions: read # to fetch other runs' records for the history
    outputs:
      verdict: ${{ steps.report.outputs.verdict || 'incomplete' }}
      counts: ${{ steps.report.outputs.counts }}
      report: ${{ steps.report.outputs.report }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          submodules: ${{ inputs.submodules }}
          token: ${{ env.FROM_FORK == 'false' && secrets.checkout-token || github.token }}
      - uses: ./.github/actions/modtests-report # zizmor: ignore[self-repository] act has no $/
        id: report
        env:
          MODTESTS_SECRETS: ${{ env.FROM_FORK == 'false' && secrets.env || '' }}
        with:
          artifacts: ${{ needs.plan.outputs.artifacts }}
          history: ${{ needs.plan.outputs.history }}
          plan-result: ${{ needs.plan.result }}
          # A change that reaches no test has no shard. The merge holds that against the plan.
          shard-result: ${{ needs.plan.outputs.matrix == '[]' && 'success' || needs.shard.result }}
          args: ${{ inputs.merge-args }}
          history-days: ${{ inputs.history-days }}
          python-version: ${{ inputs.python-version }}
          working-directory: ${{ inputs.working-directory }}
