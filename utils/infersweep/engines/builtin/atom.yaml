# AMD's ATOM.
command: [python3, -m, atom.entrypoints.openai_server]
flags:
  --model: "{{ weights }}"
  --host: "{{ host }}"
  --server-port: "{{ port }}"
aliases: {--tensor-parallel-size: -tp}
served-model: "{{ weights }}"
dialect:
  # Older releases ignore max_completion_tokens, and then allow 8,192 tokens. All of them read max_tokens.
  fixed-length-body: {ignore_eos: true, max_completion_tokens: null}
  token-ids: false
  metrics-path: null
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('atom'))"]
releases:
  # A tag begins with ROCm's version. ATOM's own is a number or a day.
  images: ['(?:^|/)rocm/atom[\w-]*:.*(?:atom|nightly_)(\d{8}|\d+\.\d[\w.]*)']
  parser: [-m, atom.entrypoints.openai_server]
  flag-list: atom
  repository: ROCm/ATOM
vars:
  # Until 2026-05-13, and so in 0.1.2, the prefix cache was off unless asked for, and no flag turned it off.
  atom_caches_unasked: "{{ not ([] < image_version < [0, 1, 3] or [2000] < image_version < [20260513]) }}"

settings:
  tp: {flags: {-tp: "{{ tp }}"}}
  ep:
    requires:
      - that: "{{ ep == tp }}"
        otherwise: "it spreads experts over all {{ tp }} GPUs or none, so ep {{ ep }} must be 1 or {{ tp }}"
    flags: {--enable-expert-parallel: true}
  dp-attn: {flags: {--enable-dp-attention: true}}
  context-length: {flags: {--max-model-len: "{{ max_model_len }}"}}
  mtp:
    requires:
      - {that: "{{ flag('--method') }}", otherwise: "a recipe removes the config's speculation"}
    flags: {--method: mtp, --num-speculative-tokens: "{{ draft_tokens }}"}
  acceptance-length: {flags: {--spec-decode-acceptance-length: "{{ acceptance_length }}"}}
  prefix-cache: {flags: {--enable_prefix_caching: true}}
  no-prefix-cache: {flags: {--no-enable_prefix_caching: "{{ atom_caches_unasked }}"}}

failures:
  gpu_out_of_memory:
    patterns: [Not enough memory for KV cache, exceeds available KV budget]
    advice: if the weights do not fit, raise `tp`; otherwise lower --max-num-seqs, or change --gpu-memory-utilization

tuning:
  help: [python3, -m, atom.entrypoints.openai_server, --help]
  families:
    speculation: spec|method|draft
    cache: prefix.caching|kv-transfer
    layout: parallel|dp-attention
    memory: memory|kv.cache|block-size|max-model-len
    scheduling: max-num-|cudagraph|eager|schedul|chunk
    backend: backend
    kernels: level
  parameters:
    --gpu-memory-utilization: {family: memory, values: [0.95]}
    --block-size: {family: memory, values: [64, 32]}
    --kv_cache_dtype: {family: memory, values: [fp8], lossy: true}
    --max-num-batched-tokens:
      family: scheduling
      # It may be no shorter than one request.
      values: ["{{ max(min(conc * isl, 32768), max_model_len) }}", "{{ max(min(conc * isl // 4, 8192), max_model_len) }}"]
    --max-num-seqs: {family: scheduling, values: ["{{ conc }}"]}  # never fewer: that would cap the load unseen
    --level: {family: kernels, values: [0]}
    AITER_QUICK_REDUCE_QUANTIZATION:
      {family: backend, values: [INT4], lossy: true, when: "{{ tp > 1 }}", otherwise: "it needs several GPUs", kernel: collectives, speedup: 3}
  bundles:
    - {when: "{{ moe and conc >= 16 * gpus }}", setting: {dp-attn: true, ep: "{{ tp }}"}}
    - {when: "{{ moe }}", setting: {spec-decoding: mtp, draft-tokens: 3, --kv_cache_dtype: fp8}}
  quantize:
    flags:
      --online_quant_config:
        global_quant_config: "{{ 'ptpc_fp8' if scheme == 'fp8' else scheme }}"
        exclude_layer: "{{ excluded or ['lm_head'] }}"
    excludes: "{{ true }}"
    kv-flags: {--kv_cache_dtype: "{{ kv_dtype }}"}
  torch-profile: {flags: {--torch-profiler-dir: "{{ trace_dir }}"}}
