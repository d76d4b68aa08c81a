name: CI

on:
  push:
  pull_request:

permissions: {}

concurrency:
  # A newer push replaces a pull request's run; a run that may write history is left to finish.
  group: ci-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - name: Install actionlint and act
        run: |
          export GOBIN="$HOME/.local/bin"
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          go install github.com/nektos/act@v0.2.87
      - run: exec ci/nox -s lint act

  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", torch: 2.11.0}
          - {python: "3.12", torch: 2.12.0}
          - {python: "3.13", torch: 2.13.0}
          - {python: "3.14", torch: 2.16.0}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: pyproject.toml
      - run: exec ci/nox -s tests
        env:
          MODTESTS_TORCH: ${{ matrix.torch }}

  modules:
    uses: ./.github/workflows/modtests.yml # zizmor: ignore[self-repository] act has no $/
    permissions:
      contents: read
      actions: read # to fetch other runs' records for the history
    with:
      backends: cpu sim cuda
      # cuda gets jobs once this repository variable is, say, {"cuda": ["self-hosted", "gpu"]}.
      runners: ${{ vars.MODTESTS_RUNNERS }}
      target-minutes: 5
