name: Publish a Finished Run Again

on:
  workflow_dispatch:
    inputs:
      source-run-id: {type: string, required: true, description: The run that holds the results}
      merge-run-id: {type: string, required: true, description: The run on main that holds changelog-metadata}

permissions: {}

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: {contents: read, actions: read}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          DASHBOARD_REPOSITORY: ${{ vars.DASHBOARD_REPOSITORY }}
          DASHBOARD_TOKEN: ${{ secrets.DASHBOARD_TOKEN }} # zizmor: ignore[secrets-outside-env]
          SOURCE: ${{ inputs.source-run-id }}
          MERGE: ${{ inputs.merge-run-id }}
        run: infersweep ci publish --source-run-id="$SOURCE" -- "$MERGE"
