# `transformers serve`, checked against transformers 5.17.0. It serves on one device, at the model's own context.
command: [transformers, serve, "{{ weights }}"]
flags:
  --continuous-batching: true
  --host: "{{ host }}"
  --port: "{{ port }}"
served-model: "{{ weights }}"  # it refuses any other name
dialect:
  # It refuses ignore_eos and max_completion_tokens. No token has the id -1, so nothing ends a reply early.
  fixed-length-body: {generation_config: '{"eos_token_id": -1}', max_completion_tokens: null}
  token-ids: false
  metrics-path: null
version-command: [transformers, version]
boot-timeout-s: 900

tuning:
  help: [transformers, serve, --help]
  families:
    layout: device
    memory: block|memory|dtype|quantization
    scheduling: batch|cuda-graph
    backend: attn
    kernels: compile
  parameters:
    --cb-use-cuda-graph: {family: scheduling, when: "{{ vendor }}", otherwise: "there is no GPU"}
    --cb-max-batch-tokens: {family: scheduling, values: ["{{ max(conc, 256) }}", "{{ min(max(conc * isl // 4, 512), 4096) }}"]}
    --cb-block-size: {family: memory, values: [32, 128]}
    --cb-max-memory-percent: {family: memory, values: [0.3]}
    --attn-implementation: {family: backend, values: [eager, flash_attention_2], kernel: attention, speedup: 3}
    --compile: {family: kernels, excluded: "it has no effect under continuous batching"}
