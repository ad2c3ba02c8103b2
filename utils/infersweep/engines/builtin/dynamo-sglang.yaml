# SGLang workers behind Dynamo. They take SGLang's own flags.
extends: sglang
command: [python3, -m, dynamo.sglang]
settings:
  tool-calls:
    requires:
      - that: "{{ flag('--dyn-tool-call-parser') }}"
        otherwise: "SWE-bench's agent calls tools; name Dynamo's parser in a recipe, as the flag --dyn-tool-call-parser"
    flags: {--tool-call-parser: null}
multi-node:
  router: dynamo
