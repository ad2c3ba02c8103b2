# yaml-language-server: $schema=../utils/infersweep/core/schemas/master.schema.json
# What to measure on AMD GPUs; see docs/configs.md.

dsr1-fp8-mi300x-sglang:
  image: lmsysorg/sglang:v0.5.16-rocm720-mi30x
  model: deepseek-ai/DeepSeek-R1-0528
  model-prefix: dsr1
  precision: fp8
  framework: sglang
  runner: mi300x
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space:
          - {tp: 8, conc-start: 4, conc-end: 128}
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 8, conc-start: 2, conc-end: 64}

dsr1-fp4-mi355x-sglang:
  image: lmsysorg/sglang:v0.5.12-rocm700-mi35x
  model: amd/DeepSeek-R1-0528-MXFP4
  model-prefix: dsr1
  precision: fp4
  framework: sglang
  runner: mi355x
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 4, conc-start: 16, conc-end: 128}
          - {tp: 8, conc-start: 4, conc-end: 32}

dsr1-fp4-mi355x-atom:
  image: rocm/atom:rocm7.2.3_ubuntu24.04_py3.12_pytorch_release_2.10.0_atom20260511
  model: amd/DeepSeek-R1-0528-MXFP4
  model-prefix: dsr1
  precision: fp4
  framework: atom
  runner: mi355x
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 4, conc-start: 16, conc-end: 256}
          - {tp: 8, spec-decoding: mtp, conc-start: 4, conc-end: 32}

gptoss-fp4-mi300x-vllm:
  image: vllm/vllm-openai-rocm:v0.27.1
  model: openai/gpt-oss-120b
  model-prefix: gptoss
  precision: fp4
  framework: vllm
  runner: mi300x
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 1, conc-start: 16, conc-end: 128}
          - {tp: 4, conc-start: 4, conc-end: 32}

gptoss-fp4-mi355x-vllm:
  image: vllm/vllm-openai-rocm:v0.27.1
  model: openai/gpt-oss-120b
  model-prefix: gptoss
  precision: fp4
  framework: vllm
  runner: mi355x
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space:
          - {tp: 1, conc-start: 8, conc-end: 256}
      - isl: 8192
        osl: 1024
        search-space:
          - {tp: 1, conc-start: 8, conc-end: 256}
          - {tp: 2, conc-list: [1, 4, 16]}

qwen3.5-fp8-mi355x-sglang-agentic:
  image: lmsysorg/sglang:v0.5.12-rocm700-mi35x
  model: Qwen/Qwen3.5-397B-A17B-FP8
  model-prefix: qwen3.5
  precision: fp8
  framework: sglang
  runner: cluster:mi355x-slurm
  multinode: false
  scenarios:
    agentic-coding:
      - search-space:
          - {tp: 4, kv-offloading: none, conc-list: [4, 12, 32]}
