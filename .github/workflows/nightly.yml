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
      actions: read # to recover the history when the cache has lost it
    with:
      backends: cpu sim cuda
      runners: ${{ vars.MODTESTS_RUNNERS }}
      target-minutes: 20
      timeout-minutes: 180
      args: --slow --seed ${{ github.run_number }}
      shard-args: --explain
