name: Bump Images

on:
  schedule:
    - cron: 43 4 * * 1
  workflow_dispatch:

permissions: {}
concurrency: bump-images

jobs:
  bump:
    if: vars.BUMP_IMAGES == 'true' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write # to push a branch for each image
      pull-requests: write # to open and update their pull requests
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {ref: main, submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci bump
