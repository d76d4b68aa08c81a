name: Nightly

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  modules:
    uses: ./.github/workflows/modtests.yml # zizmor: ignore[self-repository] act has no $/
    permissions:
      contents: read
      actions: read # to fetch other runs' records for the history
    with:
      backends: cpu sim cuda
      runners: ${{ vars.MODTESTS_RUNNERS }}
      target-minutes: 20
      timeout-minutes: 180
      args: --slow --seed ${{ github.run_number }}
      shard-args: --explain

  newest:
    name: The newest pre-releases of pytest, xdist, execnet and torch
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - run: exec ci/nox -s newest
