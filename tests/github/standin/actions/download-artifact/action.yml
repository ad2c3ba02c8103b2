name: download-artifact stand-in
description: Copies out of the run's folder of artifacts. Like the real action, it can be blind to some of them.
inputs:
  name: {default: ""}
  pattern: {default: ""}
  path: {default: .}
  merge-multiple: {default: "false"}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        PATTERN: ${{ inputs.pattern }}
        TO: ${{ inputs.path }}
        MERGE: ${{ inputs.merge-multiple }}
      run: |
        shopt -s nullglob
        if [[ -n $NAME ]]; then found=("$STANDIN_ARTIFACTS/$NAME"); else found=("$STANDIN_ARTIFACTS"/$PATTERN); fi
        for artifact in "${found[@]:0:${STANDIN_LISTING_CAP:-1000}}"; do
          target=$TO
          if [[ $MERGE != true && ${#found[@]} -gt 1 ]]; then target=$TO/${artifact##*/}; fi
          mkdir -p "$target"
          cp -r "$artifact/." "$target"
        done
