# Keeps one comment on a pull request up to date, from the reports of the run that calls it.
# It stands apart from modtests.yml because it alone needs to write, and it checks nothing out.
name: modtests comment (reusable)

on:
  workflow_call:
    inputs:
      jobs:
        description: The jobs that ran the tests, as toJSON(needs).
        type: string
        required: true
      runner:
        description: The label of a runner that has python3.
        type: string
        default: ubuntu-latest

permissions: {}

jobs:
  comment:
    name: comment
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 15
    permissions:
      pull-requests: write # for the comment
    steps:
      - name: Download the reports
        continue-on-error: true # The comment then says that a report is lost.
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: modtests-*-report-attempt-*
          path: ${{ runner.temp }}/modtests-reports
      - name: Write the comment
        env:
          TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          HEAD_SHA: ${{ github.event.pull_request.head.sha }}
          JOBS: ${{ inputs.jobs }}
          PARTS: ${{ runner.temp }}/modtests-reports
        shell: python3 -I {0}
        run: |
@SCRIPT@
