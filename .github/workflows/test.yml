name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions: {contents: read}

concurrency:
  group: test-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm # .ci/run installs Debian's packages, as root
      options: --privileged # the tests start a Docker engine of their own
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - run: bash .ci/run
