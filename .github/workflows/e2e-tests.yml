name: End-to-End Tests
run-name: e2e Test - ${{ inputs.test-name || inputs.generate-cli-command }}

on:
  workflow_dispatch:
    inputs: &inputs
      generate-cli-command: {type: string, default: "", description: "full-sweep ... or test-config ..."}
      test-name: {type: string, description: The title of the run}
      ref: {type: string, description: "The revision to measure; by default changelog-head-ref, else the workflow's own"}
      duration-override: {type: string, default: "", description: Seconds for each agentic point}
      require-power: {type: boolean, default: false, description: Fail a point whose energy was not measured}
      power-producer-sha: {type: string, default: "", description: The srt-slurm commit that must have sampled power}
      agentx-fast: {type: boolean, default: false, description: "Agentic points warm up less and run for 1200 s"}
      eval-limit: {type: string, default: "", description: "How many instances of each eval; empty or full for all"}
      swebench-gen-mode: {type: string, default: "", description: single-shot or agentic}
      changelog-base-ref: {type: string, default: "", description: Plan the changelog entries added since this ref}
      changelog-head-ref: {type: string, default: "", description: "... up to this ref, in place of a command"}
      trim-conc: {type: boolean, default: false, description: "Changelog mode: the lowest concurrency of each layout"}
      all-evals: {type: boolean, default: false, description: "Changelog mode: evals for every configuration"}
      evals-only: {type: boolean, default: false, description: "Changelog mode: no throughput"}
      fail-fast: {type: boolean, default: false, description: A failed job cancels the rest of its matrix}
      pr-labels-json: {type: string, default: "[]", description: "Label names as a JSON list, for the order of jobs"}
      repeats: {type: string, default: "", description: Measure each point this often}
      image: {type: string, default: "", description: "A one-off: another image than the configs'"}
      server-flags: {type: string, default: "", description: "A one-off: more flags for the engine"}
      conc: {type: string, default: "", description: "A one-off: these concurrencies, whatever the configs list"}
      profile: {type: boolean, default: false, description: "Afterwards, trace each point briefly"}
  workflow_call:
    inputs: *inputs

permissions: {}

jobs:
  # A commit on none of our branches and tags is a fork's. The plan job runs that commit's code,
  # so its answer could not be trusted.
  origin:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: {contents: read}
    outputs:
      ours: ${{ steps.find.outputs.ours }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {ref: "${{ inputs.ref || inputs.changelog-head-ref || github.sha }}", fetch-depth: 0, persist-credentials: false}
      - id: find
        run: git for-each-ref --count=1 --contains=HEAD --format='ours=%(objectname)' refs/remotes/origin refs/tags >>"$GITHUB_OUTPUT"

  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions: {contents: read}
    outputs:
      matrices: ${{ steps.plan.outputs.matrices }}
      sha: ${{ steps.plan.outputs.sha }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with: {ref: "${{ inputs.ref || inputs.changelog-head-ref || github.sha }}", fetch-depth: 0, submodules: recursive, persist-credentials: false}
      - uses: ./.github/actions/infersweep
      - name: Plan the sweep
        id: plan
        env:
          GITHUB_TOKEN: ${{ github.token }}
          INPUTS: ${{ toJSON(inputs) }}
        run: infersweep ci plan-dispatch "$INPUTS"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with: {name: sweep-plan, path: sweep-work/plan, overwrite: true}

  sweep:
    needs: [origin, plan]
    permissions: {contents: read, actions: read}
    uses: ./.github/workflows/sweep.yml
    with:
      matrices: ${{ needs.plan.outputs.matrices }}
      sha: ${{ needs.plan.outputs.sha }}
      fork: ${{ !needs.origin.outputs.ours }}
    secrets:
      HF_TOKEN: ${{ needs.origin.outputs.ours && (secrets.HF_TOKEN || secrets.INFERENCEX_OFFICIAL_RO_HF_TOKEN) || !needs.origin.outputs.ours && secrets.FORK_HF_TOKEN || '' }}
      MODAL_TOKEN_ID: ${{ needs.origin.outputs.ours && secrets.MODAL_TOKEN_ID || '' }}
      MODAL_TOKEN_SECRET: ${{ needs.origin.outputs.ours && secrets.MODAL_TOKEN_SECRET || '' }}
