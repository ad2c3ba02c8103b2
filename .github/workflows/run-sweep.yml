name: Run Sweep
run-name: Run Sweep - ${{ github.event.pull_request.title || github.event.head_commit.message || 'scheduled' }}

on:
  push:
    branches: [main]
  pull_request:
    branches: [main]
    types: [opened, reopened, ready_for_review, synchronize, labeled, unlabeled, converted_to_draft, closed]
  schedule:
    - cron: 17 1 * * *

permissions: {}

jobs:
  check-changelog:
    if: github.event_name != 'schedule' || vars.SWEEP_GPU_HOURS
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
        with: {fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - name: Check the changelog and plan the sweep
        id: plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SWEEP_GPU_HOURS: ${{ vars.SWEEP_GPU_HOURS }}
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
      group: sweep-${{ github.event.pull_request.number || github.run_id }}-active
      cancel-in-progress: true
    permissions: # for the collector. GPU machines only read
      contents: write # to push to the branch infersweep-results
      actions: read
      pull-requests: write # to keep the comments up to date
      issues: write # to report a step or a broken config
    uses: ./.github/workflows/sweep.yml
    with:
      matrices: ${{ needs.check-changelog.outputs.matrices }}
      sha: ${{ needs.check-changelog.outputs.sha }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN || secrets.INFERENCEX_OFFICIAL_RO_HF_TOKEN }}
      MODAL_TOKEN_ID: ${{ secrets.MODAL_TOKEN_ID }}
      MODAL_TOKEN_SECRET: ${{ secrets.MODAL_TOKEN_SECRET }}
      DASHBOARD_TOKEN: ${{ secrets.DASHBOARD_TOKEN }}

  # The check to require. GitHub counts a skipped job as passed, so this one runs after every event, and after a cancel.
  verdict:
    needs: [check-changelog, sweep]
    if: always() && github.event_name == 'pull_request' && github.event.action != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      actions: write # to renew the verdict of a run that started while this one measured
      pull-requests: write # to keep the comment up to date
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - if: needs.sweep.result != 'skipped'
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true # the next step says what is missing
        with: {name: sweep-run, path: sweep-work/run}
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci verdict

  # A run of main that sweeps is recorded by its collector. One that does not may still have changed a config.
  record:
    needs: check-changelog
    if: always() && github.event_name != 'pull_request' && needs.check-changelog.result != 'skipped' && !needs.check-changelog.outputs.sha
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: write # to push to the branch infersweep-results
      actions: read
      pull-requests: write # to tell the pull requests that now conflict
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci report
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: main-state, path: sweep-work/main, overwrite: true, retention-days: 7}
