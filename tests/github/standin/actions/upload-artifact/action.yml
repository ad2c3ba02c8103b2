name: upload-artifact stand-in
description: Copies into the run's folder of artifacts, by the real action's rules.
inputs:
  name: {required: true}
  path: {required: true}
  overwrite: {default: "false"}
  if-no-files-found: {default: warn}
  retention-days: {default: "0"}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FROM: ${{ inputs.path }}
        OVERWRITE: ${{ inputs.overwrite }}
        IF_NONE: ${{ inputs.if-no-files-found }}
      run: |
        [[ -n $NAME && $NAME != *[\":\<\>\|*?\\/]* ]] || { echo "bad artifact name: $NAME"; exit 1; }
        if [[ -z $(find "$FROM" -type f -not -name '.*' -print -quit 2>/dev/null) ]]; then
          [[ $IF_NONE != error ]]; exit
        fi
        [[ -z $(find "$FROM" -name '*[":<>|*?]*' -print -quit) ]] || { echo "bad file name in $NAME"; exit 1; }
        if [[ $OVERWRITE == true ]]; then rm -rf "${STANDIN_ARTIFACTS:?}/$NAME"; fi
        mkdir "$STANDIN_ARTIFACTS/$NAME"
        if [[ -d $FROM ]]; then cp -r "$FROM"/* "$STANDIN_ARTIFACTS/$NAME"; else cp "$FROM" "$STANDIN_ARTIFACTS/$NAME"; fi
