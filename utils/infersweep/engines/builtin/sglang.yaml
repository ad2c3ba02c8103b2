# Flags checked against the wheel of SGLang 1.0.1.
command: [python3, -m, sglang.launch_server]
flags:
  --model-path: "{{ weights }}"
  --host: "{{ host }}"
  --port: "{{ port }}"
  --served-model-name: "{{ model }}"
  --enable-cache-report: true  # reports cached tokens, which the verdict needs
aliases:
  --tp: --tensor-parallel-size
  --tp-size: --tensor-parallel-size
  --pp-size: --pipeline-parallel-size
  --ep: --ep-size
  --expert-parallel-size: --ep-size
  --dp: --dp-size
  --data-parallel-size: --dp-size
  --attention-data-parallel-size: --attn-dp-size
  --decode-context-parallel-size: --dcp-size
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('sglang'))"]
vars:
  # 1.0 renamed flags and refuses the old ones. For a tag with no version in it, set this in a recipe.
  sglang_1: "{{ image_version >= [1] or ':latest' in image }}"

settings:
  tp: {flags: {--tensor-parallel-size: "{{ tp }}"}}
  pp: {flags: {--pipeline-parallel-size: "{{ pp }}"}}
  ep: {flags: {--ep-size: "{{ ep }}"}}
  dp-attn:
    flags:
      --attn-dp-size: "{{ sglang_1 and tp }}"
      --dp-size: "{{ not sglang_1 and tp }}"
      --enable-dp-attention: "{{ not sglang_1 }}"
  dcp: {flags: {--dcp-size: "{{ dcp }}"}}
  # No pcp: SGLang's prefill context parallelism divides the GPUs of TP, where a config's pcp-size multiplies them.
  context-length: {flags: {--context-length: "{{ max_model_len }}"}}
  mtp:
    flags: &chain
      --speculative-algorithm: EAGLE
      --speculative-num-steps: "{{ draft_tokens }}"
      --speculative-eagle-topk: 1
      --speculative-num-draft-tokens: "{{ draft_tokens + 1 }}"
  draft_model:
    requires:
      - {that: "{{ draft_model }}", otherwise: "name the drafter in a recipe, as `vars: {draft_model: ORG/NAME}`"}
    flags: {<<: *chain, --speculative-algorithm: STANDALONE, --speculative-draft-model-path: "{{ draft_model }}"}
  acceptance-length:
    env:
      SGLANG_SIMULATE_ACC_LEN: "{{ acceptance_length }}"
      SGLANG_SIMULATE_ACC_METHOD: match-expected
      SGLANG_SIMULATE_ACC_TOKEN_MODE: real-draft-token
  prefix-cache: {flags: {--enable-metrics: true}}  # the cache is on unasked; its figures are not
  no-prefix-cache: {flags: {--disable-radix-cache: true}}
  kv-offload-hicache:
    flags: {--enable-hierarchical-cache: true, --hicache-size: "{{ dram_gb // gpus }}"}  # GB for each rank
