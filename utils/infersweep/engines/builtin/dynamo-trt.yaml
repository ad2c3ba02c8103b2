# TensorRT-LLM workers behind Dynamo. Flags checked against the wheel of ai-dynamo 1.6.1; they differ from trtllm-serve's.
extends: trt
command: [bash, -c, 'exec "$@"', bash, mpirun, -n, "1", --oversubscribe, --allow-run-as-root, python3, -m, dynamo.trtllm]
flags:
  --model-path: "{{ weights }}"
  --served-model-name: "{{ model }}"
  --backend: null
  --host: null
  --port: null
options-flag: --extra-engine-args
served-model: "{{ model }}"

settings:
  tp: {flags: {--tp_size: null, --tensor-parallel-size: "{{ tp }}"}}
  pp: {flags: {--pp_size: null, --pipeline-parallel-size: "{{ pp }}"}}
  ep: {flags: {--ep_size: null, --expert-parallel-size: "{{ ep }}"}}
  context-length: {flags: {--max_seq_len: null, --max-seq-len: "{{ max_model_len }}"}}
  tool-calls:
    requires:
      - that: "{{ flag('--dyn-tool-call-parser') }}"
        otherwise: "SWE-bench's agent calls tools; name Dynamo's parser in a recipe, as the flag --dyn-tool-call-parser"

multi-node:
  router: dynamo
  span:
    command: [bash, -c, 'exec "$@"', bash, trtllm-llmapi-launch, python3, -m, dynamo.trtllm]
  disagg:
    requires:
      - that: "{{ kv_transfer in (none, 'ucx', 'nixl', 'mooncake') }}"
        otherwise: "it moves the KV cache by ucx, nixl or mooncake, not by {{ kv_transfer }}"
      - that: "{{ not kv_transfer or flag('cache_transceiver_config', {}).get('backend') == kv_transfer | upper }}"
        otherwise: "the config moves the KV cache by {{ kv_transfer }}, and a recipe changes cache_transceiver_config.backend"
    flags: {--disaggregation-mode: "{{ role }}"}
    options:
      cache_transceiver_config: {backend: "{{ (kv_transfer or 'default') | upper }}"}
  prefill:
    options: {disable_overlap_scheduler: true}  # a prefill-only server refuses the overlap scheduler
