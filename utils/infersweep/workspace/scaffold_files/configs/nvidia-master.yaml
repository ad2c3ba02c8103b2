# What to measure. A changelog entry that names a key asks for its sweep.
qwen3-bf16-h100-vllm:
  image: vllm/vllm-openai:v0.11.0
  model: Qwen/Qwen3-8B
  model-prefix: qwen3
  precision: bf16
  framework: vllm
  runner: h100  # a label of runners.yaml, and of your self-hosted runner
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space:
          - {tp: 1, conc-start: 4, conc-end: 64}
