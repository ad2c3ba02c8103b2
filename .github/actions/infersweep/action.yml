name: infersweep
description: Install infersweep and, given a job's id, run that job of this run's plan.

inputs:
  job:
    description: The id of the job to run. Without one, the action only installs.
    default: ""
  extra:
    description: An extra of the package that the job needs.
    default: ""

runs:
  using: composite
  steps:
    - name: Install infersweep
      id: install
      shell: bash
      env:
        EXTRA: ${{ inputs.extra }}
      run: bash .github/actions/infersweep/install.sh "$EXTRA"
    - name: Fetch the plan
      id: plan
      if: inputs.job != ''
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with: {name: sweep-plan, path: sweep-work/plan}
    - name: Fetch what earlier attempts and runs measured
      if: inputs.job != '' && (github.run_attempt != '1' || github.event_name == 'pull_request')
      continue-on-error: true # it only saves time
      shell: bash
      env:
        JOB: ${{ inputs.job }}
        GITHUB_TOKEN: ${{ github.token }}
      run: infersweep ci recall "$JOB"
    - name: Measure
      if: inputs.job != ''
      shell: bash
      env:
        JOB: ${{ inputs.job }}
      # A cancellation signals the step's first process only.
      run: exec infersweep ci run "$JOB"
    - name: Sort the job's files into artifacts
      id: stage
      if: always() && steps.plan.outcome == 'success'
      shell: bash
      env:
        JOB: ${{ inputs.job }}
      run: infersweep ci stage "$JOB"
    # A private repository has little room for artifacts. A job can be run again for 30 days.
    - if: always() && steps.stage.outputs.measured
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.measured }}", path: sweep-work/upload/measured, overwrite: true, retention-days: 30}
    - if: always() && steps.stage.outputs.rows
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.rows }}", path: sweep-work/upload/rows, overwrite: true}
    - if: always() && steps.stage.outputs.audit
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.audit }}", path: sweep-work/upload/audit, overwrite: true}
    - if: always() && steps.stage.outputs.logs
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.logs }}", path: sweep-work/upload/logs, overwrite: true, retention-days: 14}
    - if: always() && steps.stage.outputs.failed-logs
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.failed-logs }}", path: sweep-work/upload/logs, overwrite: true, retention-days: 14}
    - if: always() && steps.stage.outputs.telemetry
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.telemetry }}", path: sweep-work/upload/telemetry, overwrite: true, retention-days: 14}
    - if: always() && steps.stage.outputs.profile
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with: {name: "${{ steps.stage.outputs.profile }}", path: sweep-work/upload/profile, overwrite: true, retention-days: 14}
    - name: Remove what a killed job left running
      if: always() && inputs.job != '' && steps.install.outcome == 'success'
      shell: bash
      run: infersweep ci clean-up
