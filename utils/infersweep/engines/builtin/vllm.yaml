# Flags checked against the wheel of vLLM 0.35.0.
command: [vllm, serve, "{{ weights }}"]
flags:
  --host: "{{ host }}"
  --port: "{{ port }}"
  --served-model-name: "{{ model }}"
  --enable-prompt-tokens-details: true  # reports cached tokens, which the verdict needs
aliases:
  -tp: --tensor-parallel-size
  -pp: --pipeline-parallel-size
  -dp: --data-parallel-size
  -ep: --enable-expert-parallel
  -dcp: --decode-context-parallel-size
  -pcp: --prefill-context-parallel-size
  -sc: --speculative-config
version-command: [vllm, --version]

settings:
  tp: {flags: {--tensor-parallel-size: "{{ tp }}"}}
  pp: {flags: {--pipeline-parallel-size: "{{ pp }}"}}
  ep:
    requires:
      - that: "{{ ep == tp * pcp }}"
        otherwise: "it spreads experts over all {{ tp * pcp }} GPUs or none, so ep {{ ep }} must be 1 or {{ tp * pcp }}"
    flags: {--enable-expert-parallel: true}
  dp-attn: {flags: {--tensor-parallel-size: 1, --data-parallel-size: "{{ tp }}"}}
  dcp: {flags: {--decode-context-parallel-size: "{{ dcp }}"}}
  pcp: {flags: {--prefill-context-parallel-size: "{{ pcp }}"}}
  context-length: {flags: {--max-model-len: "{{ max_model_len }}"}}
  mtp:
    flags:
      --speculative-config: {method: mtp, num_speculative_tokens: "{{ draft_tokens }}"}
  draft_model:
    requires:
      - {that: "{{ draft_model }}", otherwise: "name the drafter in a recipe, as `vars: {draft_model: ORG/NAME}`"}
    flags:
      --speculative-config: {model: "{{ draft_model }}", num_speculative_tokens: "{{ draft_tokens }}"}
  acceptance-length:
    flags:
      --speculative-config: {rejection_sample_method: synthetic, synthetic_acceptance_length: "{{ acceptance_length }}"}
  prefix-cache: {flags: {--enable-prefix-caching: true}}
  no-prefix-cache: {flags: {--no-enable-prefix-caching: true}}
  # The size is in GiB, summed over the ranks of one data-parallel replica.
  kv-offload-native:
    flags: &offload
      --kv-offloading-backend: native
      --kv-offloading-size: "{{ dram_gb * 10**9 // 2**30 // (tp if dp_attention else 1) }}"
  kv-offload-vllm-simple:
    flags: *offload
    env: {VLLM_USE_SIMPLE_KV_OFFLOAD: 1}
  kv-offload-lmcache:
    flags: {<<: *offload, --kv-offloading-backend: lmcache}

multi-node:
  workers:
    env: {VLLM_HOST_IP: "@@ADDRESS@@"}
  span:
    flags:
      --nnodes: "@@NODES@@"
      --node-rank: "@@NODE_RANK@@"
      --master-addr: "@@LEADER_ADDRESS@@"
      --master-port: "@@DIST_PORT@@"
      --data-parallel-address: "{{ dp_attention and '@@LEADER_ADDRESS@@' }}"
    follower-flags: {--headless: true}
  disagg:
    requires:
      - that: "{{ kv_transfer in (none, 'nixl') }}"
        otherwise: "only nixl is described for moving the KV cache, not {{ kv_transfer }}; use the site's own script"
    flags:
      --kv-transfer-config:
        kv_connector: NixlConnector
        kv_role: "{{ 'kv_producer' if role == 'prefill' else 'kv_consumer' }}"
    env: {VLLM_NIXL_SIDE_CHANNEL_HOST: "@@ADDRESS@@", VLLM_NIXL_SIDE_CHANNEL_PORT: "@@NIXL_PORT@@"}

tuning:
  help: [vllm, serve, --help=all]
  flags: {--revision: "{{ revision }}"}
  families:
    speculation: spec-|speculative
    cache: prefix-|kv-(offloading|transfer|events)|cache-aware|sparse
    layout: parallel|nnodes|node-rank|eplb|expert-placement|elastic-ep|dcp-|numa
    memory: memory|kv-cache|block-size|blocks|max-model-len|offload|quantiz|dtype
    scheduling: schedul|max-num-|prefill-token|chunked|cudagraph|eager|dbo|ubatch|stream-interval|api-server-count|performance-mode
    backend: backend|all-reduce|attention-config
    kernels: compilation|optimization-level|autotune|kernel
  parameters:
    --gpu-memory-utilization: {family: memory, values: [0.95]}
    --block-size: {family: memory, values: [64, 32]}
    --kv-cache-dtype: {family: memory, values: [fp8], lossy: true}
    --max-num-batched-tokens:
      family: scheduling
      values: ["{{ min(conc * isl, 32768) }}", "{{ min(max(conc * isl // 4, 512), 4096) }}", "{{ min(2 * conc * isl, 65536) }}"]
    --max-num-seqs: {family: scheduling, values: ["{{ conc }}"]}  # never fewer: that would cap the load unseen
    --performance-mode: {family: scheduling}
    --max-cudagraph-capture-size: {family: scheduling, values: ["{{ max(2 * conc, 2048) }}"]}
    --no-async-scheduling: {family: scheduling}
    --api-server-count: {family: scheduling, values: [4], when: "{{ conc >= 128 }}", otherwise: "one front end keeps up"}
    --stream-interval: {family: scheduling, excluded: "it saves time by delaying tokens, which TPOT does not show"}
    --attention-backend:
      family: backend
      values: ["{{ 'ROCM_AITER_FA' if vendor == 'amd' else 'FLASHINFER' }}", TRITON_ATTN]
      kernel: attention
      speedup: 2
    --moe-backend:
      family: backend
      values: [triton, "{{ 'aiter' if vendor == 'amd' else 'deep_gemm' }}"]
      when: "{{ moe is not false }}"
      otherwise: the model has no experts
      kernel: experts
      speedup: 2
    --all2all-backend:
      family: backend
      values: [deepep_low_latency, deepep_high_throughput]
      when: "{{ ep > 1 and dp_attention }}"
      otherwise: it needs EP with DP attention
      kernel: all-to-all
      speedup: 3
    --disable-custom-all-reduce:
      {family: backend, when: "{{ tp > 1 }}", otherwise: "one GPU has no collectives", kernel: collectives, speedup: 2}
    --no-enable-prefix-caching: {family: cache, when: "{{ not prefix_len }}", otherwise: "the prompts share a prefix"}
    --optimization-level: {family: kernels, values: [3]}
  metrics: {waiting: "vllm:num_requests_waiting", kv-usage: "vllm:kv_cache_usage_perc", preemptions: "vllm:num_preemptions_total"}
  torch-profile:
    flags:
      --profiler-config: {profiler: torch, torch_profiler_dir: "{{ trace_dir }}", torch_profiler_with_stack: false}
  moe-tuner:
    command: [python3, benchmarks/kernels/benchmark_moe.py, --model, "{{ weights }}", --tp-size, "{{ tp }}",
              --dtype, "{{ moe_dtype }}", "{{ ep > 1 and '--enable-expert-parallel' }}", --tune]
  quantize: {flags: {--quantization: "{{ scheme }}"}, kv-flags: {--kv-cache-dtype: "{{ kv_dtype }}"}}
