# gpt-oss-120b
- match: {model-prefix: gptoss, framework: vllm}
  flags:
    --async-scheduling: true
    --max-num-batched-tokens: 8192

- match: {model-prefix: gptoss, framework: vllm, hardware: [mi300x, mi355x]}
  flags: {--block-size: 64}

- match: {model-prefix: gptoss, framework: trt, hardware: [h100, h200]}
  options:
    moe_config: {backend: TRITON}  # Hopper has no FP4 units, and these kernels unpack MXFP4 themselves
