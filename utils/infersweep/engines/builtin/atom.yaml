# AMD's ATOM.
command: [python3, -m, atom.entrypoints.openai_server]
flags:
  --model: "{{ weights }}"
  --host: "{{ host }}"
  --server-port: "{{ port }}"
aliases: {--tensor-parallel-size: -tp}
served-model: "{{ weights }}"
dialect: {token-ids: false, metrics-path: null}
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('atom'))"]

settings:
  tp: {flags: {-tp: "{{ tp }}"}}
  ep:
    requires:
      - that: "{{ ep == tp }}"
        otherwise: "it spreads experts over all {{ tp }} GPUs or none, so ep {{ ep }} must be 1 or {{ tp }}"
    flags: {--enable-expert-parallel: true}
  dp-attn: {flags: {--enable-dp-attention: true}}
  context-length: {flags: {--max-model-len: "{{ max_model_len }}"}}
  mtp: {flags: {--method: mtp, --num-speculative-tokens: "{{ draft_tokens }}"}}
  acceptance-length: {flags: {--spec-decode-acceptance-length: "{{ acceptance_length }}"}}
  no-prefix-cache: {flags: {--no-enable_prefix_caching: true}}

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
  torch-profile: {flags: {--torch-profiler-dir: "{{ trace_dir }}"}}
