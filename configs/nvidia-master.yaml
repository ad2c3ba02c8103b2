# yaml-language-server: $schema=../utils/infersweep/core/schemas/master.schema.json
# What to measure on NVIDIA GPUs; see docs/configs.md. Keys read <model-prefix>-<precision>-<gpu>-<framework>[-variant].

dsr1-fp8-h200-sglang:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: deepseek-ai/DeepSeek-R1-0528
  model-prefix: dsr1
  precision: fp8
  framework: sglang
  runner: h200
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space:
          - {tp: 8, conc-start: 4, conc-end: 128}
          - {tp: 8, ep: 8, dp-attn: true, conc-list: [256, 512]}
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 8, conc-start: 4, conc-end: 64}

dsr1-fp8-h200-sglang-mtp:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: deepseek-ai/DeepSeek-R1-0528
  model-prefix: dsr1
  precision: fp8
  framework: sglang
  runner: h200
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 8, spec-decoding: mtp, conc-start: 2, conc-end: 32}

dsr1-fp8-h200-trt:
  image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc18
  model: deepseek-ai/DeepSeek-R1-0528
  model-prefix: dsr1
  precision: fp8
  framework: trt
  runner: h200
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 8, conc-start: 4, conc-end: 32}
          - {tp: 8, ep: 8, dp-attn: true, conc-list: [64, 128]}

gptoss-fp4-h100-vllm:
  image: vllm/vllm-openai:v0.27.1
  model: openai/gpt-oss-120b
  model-prefix: gptoss
  precision: fp4
  framework: vllm
  runner: h100
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space: &gptoss-h100
          - {tp: 2, conc-start: 8, conc-end: 128}
          - {tp: 4, conc-start: 4, conc-end: 64}
          - {tp: 8, conc-list: [1, 4]}
      - isl: 8192
        osl: 1024
        search-space: *gptoss-h100

gptoss-fp4-h200-trt:
  image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc18
  model: openai/gpt-oss-120b
  model-prefix: gptoss
  precision: fp4
  framework: trt
  runner: h200
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 1, conc-start: 16, conc-end: 128}
          - {tp: 4, conc-start: 4, conc-end: 32}

qwen3.5-fp8-h200-sglang-mtp:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: Qwen/Qwen3.5-397B-A17B-FP8
  model-prefix: qwen3.5
  precision: fp8
  framework: sglang
  runner: h200
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 4, spec-decoding: mtp, conc-start: 8, conc-end: 64}
          - {tp: 8, ep: 8, spec-decoding: mtp, conc-start: 4, conc-end: 16}

qwen3.5-fp8-h200-vllm-agentic:
  image: vllm/vllm-openai:v0.27.1
  model: Qwen/Qwen3.5-397B-A17B-FP8
  model-prefix: qwen3.5
  precision: fp8
  framework: vllm
  runner: cluster:h200-slurm
  multinode: false
  scenarios:
    agentic-coding:
      - dram-utilization: 0.45  # `native` keeps it in /dev/shm, which by default is half of the memory
        search-space:
          - {tp: 8, kv-offloading: none, conc-list: [2, 8, 16]}
          - {tp: 8, kv-offloading: dram, kv-offload-backend: {name: native}, conc-list: [24, 48]}

dsr1-fp8-h200-dynamo-sglang:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: deepseek-ai/DeepSeek-R1-0528
  model-prefix: dsr1
  precision: fp8
  framework: dynamo-sglang
  runner: cluster:h200-slurm
  multinode: true
  disagg: true
  kv-p2p-transfer: nixl
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - conc-list: [8, 16, 32, 64]
            prefill:
              num-worker: 1
              tp: 8
              ep: 1
              dp-attn: false
              additional-settings: ["CONFIG_FILE=recipes/sglang/dsr1/h200-fp8-8k1k.yaml"]
            decode: {num-worker: 2, tp: 8, ep: 1, dp-attn: false}

dsr1-fp4-gb200-dynamo-sglang:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: nvidia/DeepSeek-R1-0528-NVFP4-v2
  model-prefix: dsr1
  precision: fp4
  framework: dynamo-sglang
  runner: gb200
  multinode: true
  disagg: true
  kv-p2p-transfer: nixl
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - conc-list: [4, 16, 64]
            prefill:
              num-worker: 1
              tp: 4
              ep: 1
              dp-attn: false
              additional-settings: ["CONFIG_FILE=recipes/sglang/dsr1/gb200-fp4-8k1k.yaml:base"]
            decode: {num-worker: 2, tp: 4, ep: 1, dp-attn: false}
          - conc-list: [512, 1024]
            prefill:
              num-worker: 4
              tp: 4
              ep: 4
              dp-attn: true
              additional-settings: ["CONFIG_FILE=recipes/sglang/dsr1/gb200-fp4-8k1k.yaml:override_wide"]
            decode: {num-worker: 1, tp: 16, ep: 16, dp-attn: true}

dsr1-fp4-gb300-dynamo-sglang:
  image: lmsysorg/sglang:v0.5.17-cu130
  model: nvidia/DeepSeek-R1-0528-NVFP4-v2
  model-prefix: dsr1
  precision: fp4
  framework: dynamo-sglang
  runner: gb300
  multinode: true
  disagg: true
  kv-p2p-transfer: nixl
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - conc-list: [8, 32, 128]
            prefill:
              num-worker: 1
              tp: 4
              ep: 1
              dp-attn: false
              additional-settings: ["CONFIG_FILE=recipes/sglang/dsr1/gb300-fp4-8k1k.yaml"]
            decode: {num-worker: 3, tp: 4, ep: 1, dp-attn: false}
