# Make "tests / report" the required check.
name: modtests

on:
  push:
    branches: @BRANCHES@
  pull_request:
  merge_group: # Without it, a merge queue waits for the required check in vain.
  workflow_dispatch:

permissions: {}

concurrency:
  # A push to a pull request cancels its older run. Any other run is left to finish.
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  tests:
    uses: ./.github/workflows/modtests.yml # zizmor: ignore[self-repository] act has no $/
    permissions:
      contents: read
      actions: read # to fetch the history that other runs kept
    with:
      # cuda gets jobs once pyproject.toml, or the input `runners`, names its runner.
      # With --require-device, the run is red if no test on such a backend used its device.
@INPUTS@

  # Optional: delete this job, and the pull request gets no comment.
  comment:
    needs: tests
    if: ${{ !cancelled() && github.event_name == 'pull_request' }}
    uses: ./.github/workflows/modtests-comment.yml # zizmor: ignore[self-repository] act has no $/
    permissions:
      pull-requests: write # for the comment
    with:
      jobs: ${{ toJSON(needs) }}
