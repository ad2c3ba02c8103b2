name: Trusted External Sweep
run-name: "Approve PR #${{ github.event.pull_request.number }} @ ${{ github.event.pull_request.head.sha }}"

# This checks out main and runs nothing of the pull request's: it only checks who labelled it, and dispatches.
on: # zizmor: ignore[dangerous-triggers]
  pull_request_target:
    branches: [main]
    types: [labeled]

permissions: {}

jobs:
  approve:
    if: github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: {contents: read, actions: write, pull-requests: write}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci approve-fork
