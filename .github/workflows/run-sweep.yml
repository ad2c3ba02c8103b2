name: Run Sweep
run-name: Run Sweep - ${{ github.event.pull_request.title || github.event.head_commit.message }}

on:
  push:
    branches: [main]
  pull_request:
    branches: [main]
    types: [ready_for_review, synchronize, labeled, unlabeled, converted_to_draft, closed]
    paths: [perf-changelog.yaml]

permissions: {}

jobs:
  check-changelog:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      actions: write # to cancel the sweep that this event outdates, and to read the run that a merge reuses
      pull-requests: write # to keep the comment up to date
    outputs:
      matrices: ${{ steps.plan.outputs.matrices }}
      sha: ${{ steps.plan.outputs.sha }}
      # For jobs that a site adds.
      reuse-enabled: ${{ steps.plan.outputs.reuse-enabled }}
      reuse-source-run-id: ${{ steps.plan.outputs.reuse-source-run-id }}
      reuse-source-run-attempt: ${{ steps.plan.outputs.reuse-source-run-attempt }}
      reuse-source-run-url: ${{ steps.plan.outputs.reuse-source-run-url }}
      reuse-source-pr-number: ${{ steps.plan.outputs.reuse-source-pr-number }}
      reuse-source-head-sha: ${{ steps.plan.outputs.reuse-source-head-sha }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - name: Check the changelog and plan the sweep
        id: plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci plan
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: sweep-plan, path: sweep-work/plan, overwrite: true, if-no-files-found: ignore}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: measured_reused, path: sweep-work/measured, overwrite: true, if-no-files-found: ignore}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: changelog-metadata
          path: sweep-work/plan/changelog_metadata.json
          overwrite: true
          if-no-files-found: ignore

  sweep:
    needs: check-changelog
    if: needs.check-changelog.outputs.matrices
    concurrency:
      group: sweep-${{ github.event.pull_request.number || github.sha }}-active
      cancel-in-progress: true
    permissions: {contents: read, actions: read, pull-requests: write}
    uses: ./.github/workflows/sweep.yml
    with:
      matrices: ${{ needs.check-changelog.outputs.matrices }}
      sha: ${{ needs.check-changelog.outputs.sha }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN || secrets.INFERENCEX_OFFICIAL_RO_HF_TOKEN }}
      MODAL_TOKEN_ID: ${{ secrets.MODAL_TOKEN_ID }}
      MODAL_TOKEN_SECRET: ${{ secrets.MODAL_TOKEN_SECRET }}
      DASHBOARD_TOKEN: ${{ secrets.DASHBOARD_TOKEN }}
