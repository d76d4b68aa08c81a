# Make "tests / report" the required check.
name: modtests

on:
  push:
    branches: ["trunk"]
  pull_request:
  workflow_dispatch:

permissions: {}

jobs:
  tests:
    uses: ./.github/workflows/modtests.yml # zizmor: ignore[self-repository] act has no $/
    permissions:
      contents: read
      actions: read # to recover the history when the cache has lost it
    with:
      # cuda gets jobs once pyproject.toml, or the input `runners`, names its runner.
      backends: cpu cuda
      target-minutes: 10
