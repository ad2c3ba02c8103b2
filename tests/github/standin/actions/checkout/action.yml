name: checkout stand-in
description: Clones the stand-in's repository. It also names the runner, which act leaves unnamed.
inputs:
  ref: {default: ""}
  fetch-depth: {default: "1"}
  submodules: {default: "false"}
  persist-credentials: {default: "true"}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        REF: ${{ inputs.ref }}
        DEPTH: ${{ inputs.fetch-depth }}
        SUBMODULES: ${{ inputs.submodules }}
      run: |
        git init -q --template= .
        git remote add origin "file://$STANDIN_ORIGIN"
        sha=$(git -C "$STANDIN_ORIGIN" rev-parse --verify "${REF:-$STANDIN_SHA}^{commit}")
        if [[ $DEPTH == 0 ]]; then git fetch -q origin "$sha" '+refs/heads/*:refs/remotes/origin/*'
        else git fetch -q --depth "$DEPTH" origin "$sha"; fi
        git checkout -q --detach "$sha"
        [[ $SUBMODULES == false || ! -e .gitmodules ]] || git submodule -q update --init --recursive
        echo "RUNNER_NAME=$STANDIN_RUNNER" >>"$GITHUB_ENV"
