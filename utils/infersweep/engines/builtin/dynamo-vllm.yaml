# vLLM workers behind Dynamo. They take the flags of vLLM's engine, and none of its HTTP server's.
extends: vllm
command: [python3, -m, dynamo.vllm]
flags:
  --model: "{{ weights }}"
  --host: null
  --port: null
  --enable-prompt-tokens-details: null
settings:
  tool-calls:
    requires:
      - that: "{{ flag('--dyn-tool-call-parser') }}"
        otherwise: "SWE-bench's agent calls tools; name Dynamo's parser in a recipe, as the flag --dyn-tool-call-parser"
    flags: {--enable-auto-tool-choice: null, --tool-call-parser: null}
multi-node:
  router: dynamo
  disagg:
    flags: {--disaggregation-mode: "{{ role }}"}
