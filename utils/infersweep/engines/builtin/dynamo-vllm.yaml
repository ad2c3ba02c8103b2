# vLLM workers behind Dynamo. They take the flags of vLLM's engine, and none of its HTTP server's.
extends: vllm
command: [python3, -m, dynamo.vllm]
flags:
  --model: "{{ weights }}"
  --host: null
  --port: null
  --enable-prompt-tokens-details: null
multi-node:
  router: dynamo
  disagg:
    flags: {--disaggregation-mode: "{{ role }}"}
