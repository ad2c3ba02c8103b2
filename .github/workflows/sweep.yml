# Runs a stored plan: the canary, then the matrices, then the collector. run-sweep.yml and e2e-tests.yml call it.
name: Sweep

on:
  workflow_call:
    inputs:
      matrices: {type: string, required: true, description: "The output of `infersweep ci plan`"}
      sha: {type: string, required: true, description: The commit that was planned}
      fork: {type: boolean, default: false, description: "That commit is not this repository's own"}
    secrets:
      HF_TOKEN: {}
      MODAL_TOKEN_ID: {}
      MODAL_TOKEN_SECRET: {}
      DASHBOARD_TOKEN: {}

jobs:
  # A plan with jobs but no canary has one here with no id, which passes at once.
  canary:
    name: &name ${{ matrix.job.id && format('bench {0}', matrix.job.name || matrix.job.id) || 'no canary' }}
    if: fromJSON(inputs.matrices).canary[0]
    strategy: {matrix: {job: "${{ fromJSON(inputs.matrices).canary }}"}}
    runs-on: &runner ${{ matrix.job.runner }}
    timeout-minutes: &minutes ${{ matrix.job.minutes }}
    permissions: &read {contents: read, actions: read}
    steps: &steps
      - name: Hide the runner's own secrets from a fork's code
        if: matrix.job.id && inputs.fork
        shell: bash
        run: |
          compgen -e | awk '!/^ACTIONS_/ && toupper($0) ~ /(TOKEN(_ID)?|SECRET|PASSWORD|_KEY(_ID)?|_PAT|CREDENTIALS?)$/ {
            print $0 "=" }' >>"$GITHUB_ENV"
      - if: matrix.job.id
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {ref: "${{ inputs.sha }}", submodules: recursive, persist-credentials: false}
      - if: matrix.job.id
        uses: ./.github/actions/infersweep
        with:
          job: ${{ matrix.job.id }}
          extra: ${{ matrix.job.extra }}
        # A secret that is not set arrives empty, and under its own name would hide the one in the runner's .env.
        env:
          REPOSITORY_HF_TOKEN: ${{ secrets.HF_TOKEN }} # zizmor: ignore[secrets-outside-env]
          REPOSITORY_MODAL_TOKEN_ID: ${{ matrix.job.modal && secrets.MODAL_TOKEN_ID || '' }} # zizmor: ignore[secrets-outside-env]
          REPOSITORY_MODAL_TOKEN_SECRET: ${{ matrix.job.modal && secrets.MODAL_TOKEN_SECRET || '' }} # zizmor: ignore[secrets-outside-env]

  # A matrix holds 256 jobs and is the scope of fail-fast. The planner deals the jobs out over these 16.
  m1:
    if: fromJSON(inputs.matrices).m1[0]
    strategy: {fail-fast: &fast "${{ fromJSON(inputs.matrices).fail_fast }}", matrix: {job: "${{ fromJSON(inputs.matrices).m1 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m2:
    if: fromJSON(inputs.matrices).m2[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m2 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m3:
    if: fromJSON(inputs.matrices).m3[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m3 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m4:
    if: fromJSON(inputs.matrices).m4[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m4 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m5:
    if: fromJSON(inputs.matrices).m5[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m5 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m6:
    if: fromJSON(inputs.matrices).m6[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m6 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m7:
    if: fromJSON(inputs.matrices).m7[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m7 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m8:
    if: fromJSON(inputs.matrices).m8[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m8 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m9:
    if: fromJSON(inputs.matrices).m9[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m9 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m10:
    if: fromJSON(inputs.matrices).m10[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m10 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m11:
    if: fromJSON(inputs.matrices).m11[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m11 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m12:
    if: fromJSON(inputs.matrices).m12[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m12 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m13:
    if: fromJSON(inputs.matrices).m13[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m13 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m14:
    if: fromJSON(inputs.matrices).m14[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m14 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m15:
    if: fromJSON(inputs.matrices).m15[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m15 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps
  m16:
    if: fromJSON(inputs.matrices).m16[0]
    strategy: {fail-fast: *fast, matrix: {job: "${{ fromJSON(inputs.matrices).m16 }}"}}
    name: *name
    needs: canary
    runs-on: *runner
    timeout-minutes: *minutes
    permissions: *read
    steps: *steps

  # It has the caller's permissions, and checks out the workflow's own commit, never a dispatch's `ref`.
  collect:
    needs: [canary, m1, m2, m3, m4, m5, m6, m7, m8, m9, m10, m11, m12, m13, m14, m15, m16]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 360 # a sweep of thousands of jobs may wait here for the token's hourly rate limit
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with: {name: sweep-plan, path: sweep-work/plan}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        continue-on-error: true # the next step fetches what this one did not
        with: {pattern: measured_*, merge-multiple: true, path: sweep-work/measured}
      - name: Hold the results against the plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci collect
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: results_bmk, path: sweep-work/run/agg_bmk.json, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: results_images, path: sweep-work/run/agg_images.json, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: results_all, path: sweep-work/run/agg_all.json, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: eval_results_all, path: sweep-work/run/agg_eval_all.json, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: run-stats, path: sweep-work/run/run_stats.json, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: report, path: sweep-work/run/report.html, overwrite: true, if-no-files-found: ignore}
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: sweep-run, path: sweep-work/run, overwrite: true, if-no-files-found: ignore}
      - name: Compare with main, and comment or record
        if: always()
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: infersweep ci report
      - if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: main-state, path: sweep-work/main, overwrite: true, if-no-files-found: ignore, retention-days: 7}

  publish:
    needs: collect
    if: ${{ !cancelled() && fromJSON(inputs.matrices).publish && vars.DASHBOARD_REPOSITORY }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: *read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          DASHBOARD_REPOSITORY: ${{ vars.DASHBOARD_REPOSITORY }}
          DASHBOARD_TOKEN: ${{ secrets.DASHBOARD_TOKEN }} # zizmor: ignore[secrets-outside-env]
        run: infersweep ci publish "$GITHUB_RUN_ID"
