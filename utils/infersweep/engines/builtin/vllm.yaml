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
api-key: [VLLM_API_KEY]
version-command: [vllm, --version]
releases:
  images: ['(?:^|/)vllm/vllm-openai(?:-[a-z]+)?:v(\d[\w.]*)']
  parser: [vllm, serve]
  flag-list: vllm
  repository: vllm-project/vllm
  underscores: true
routers: [vllm-router]
vars:
  tool_parser: "{{ 'openai' if 'gpt-oss' in model else 'mistral' if model.startswith('mistralai/') else none }}"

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
    requires:
      - &speculates
        that: "{{ flag('--speculative-config') and 'ngram' not in flag('--speculative-config') | string | lower }}"
        otherwise: "a recipe removes the config's speculation, or makes it n-gram guessing"
    flags:
      --speculative-config: {method: mtp, num_speculative_tokens: "{{ draft_tokens }}"}
  draft_model:
    requires:
      - {that: "{{ draft_model }}", otherwise: "name the drafter in a recipe, as `vars: {draft_model: ORG/NAME}`"}
      - *speculates
    flags:
      --speculative-config: {model: "{{ draft_model }}", num_speculative_tokens: "{{ draft_tokens }}"}
  acceptance-length:
    flags:
      --speculative-config: {rejection_sample_method: synthetic, synthetic_acceptance_length: "{{ acceptance_length }}"}
  prefix-cache: {flags: {--enable-prefix-caching: true}}
  no-prefix-cache: {flags: {--no-enable-prefix-caching: true}}
  tool-calls:
    requires:
      - that: "{{ flag('--tool-call-parser') }}"
        otherwise: "SWE-bench's agent calls tools; name the model's parser in a recipe, as `vars: {tool_parser: NAME}`"
    flags: {--enable-auto-tool-choice: true, --tool-call-parser: "{{ tool_parser }}"}
  # A backend runs by --kv-offloading-size, or without that flag by its connector in a recipe's --kv-transfer-config.
  kv-offload-lmcache:
    requires:
      - that: "{{ not flag('--kv-offloading-size') and 'LMCache' in flag('--kv-transfer-config') | string }}"
        otherwise: "lmcache needs an LMCache server of the budget's size, which nothing here starts; choose native or vllm-simple, give its connector in a recipe, or use the site's own script"
  kv-offload-native:
    requires:
      - &offloads
        that: >-
          {{ flag('--kv-offloading-backend') == 'native' if flag('--kv-offloading-size')
          else {'native': 'OffloadingConnector'}.get(kv_offload_backend, 'SimpleCPUOffloadConnector') in flag('--kv-transfer-config') | string }}
        otherwise: "a recipe removes or replaces the config's offload backend {{ kv_offload_backend }}"
      - that: "{{ not (flag('--kv-offloading-size') and flag('VLLM_USE_SIMPLE_KV_OFFLOAD', 0) | int) }}"
        otherwise: "a recipe's VLLM_USE_SIMPLE_KV_OFFLOAD makes the backend vllm-simple; name that one in the config"
    flags: &offload
      --kv-offloading-backend: native
      # In GiB, summed over the ranks of one data-parallel replica.
      --kv-offloading-size: "{{ dram_gb * 10**9 // 2**30 // (tp if dp_attention else 1) }}"
    # Since 0.27 it is a file, which vLLM may remove only as the last step of a clean exit.
    shared-memory: {gb: "{{ 0 if [] < image_version < [0, 27] else dram_gb }}", file-prefix: vllm_offload_}
  kv-offload-vllm-simple:
    requires:
      - *offloads
      - that: "{{ not flag('--kv-offloading-size') or flag('VLLM_USE_SIMPLE_KV_OFFLOAD', 0) | int }}"
        otherwise: "a recipe turns VLLM_USE_SIMPLE_KV_OFFLOAD off, which makes the backend native; name that one in the config"
    flags: *offload
    env: {VLLM_USE_SIMPLE_KV_OFFLOAD: 1}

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
      - that: "{{ 'NixlConnector' in flag('--kv-transfer-config') | string }}"
        otherwise: "the config moves the KV cache by nixl, and a recipe takes NixlConnector out of --kv-transfer-config"
      - that: "{{ not flag('--kv-offloading-size') }}"
        otherwise: "--kv-offloading-size replaces the connector that moves the KV cache to the decode workers; turn offloading off, or use the site's own script"
    flags:
      --kv-transfer-config:
        kv_connector: NixlConnector
        kv_role: "{{ 'kv_producer' if role == 'prefill' else 'kv_consumer' }}"
    env: {VLLM_NIXL_SIDE_CHANNEL_HOST: "@@ADDRESS@@", VLLM_NIXL_SIDE_CHANNEL_PORT: "@@NIXL_PORT@@"}

failures:
  gpu_out_of_memory:
    patterns:
      - No available memory for the cache blocks
      - Free memory on device .* is less than desired
      - not enough GPU memory
    advice: >-
      if the weights do not fit, raise `tp` or take a smaller precision; otherwise lower --max-num-seqs or
      --max-num-batched-tokens, or change --gpu-memory-utilization
  context_too_long:
    patterns:
      - is greater than the derived max_model_len
      - KV cache is needed, which is larger than the available KV cache
    advice: >-
      shorten `isl` and `osl`, or lower `max_model_len` in a recipe's `vars`; if it is the KV cache that is too small,
      raise --gpu-memory-utilization or `tp`
  model_missing:
    patterns: [Invalid repository ID or local directory specified, Cannot find any model weights]
  worker_died:
    patterns: [EngineDeadError, Engine core initialization failed]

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
    --gpu-memory-utilization: {family: memory, values: [0.95], when: &gpu "{{ vendor }}", otherwise: &cpu "there is no GPU"}
    --block-size: {family: memory, values: [64, 32], when: "{{ not mla }}", otherwise: "MLA's kernels have a block size of their own"}
    --kv-cache-dtype: {family: memory, values: [fp8], lossy: true, when: *gpu, otherwise: *cpu}
    --max-num-batched-tokens:
      family: scheduling
      values: ["{{ min(conc * isl, 32768) }}", "{{ min(max(conc * isl // 4, 512), 4096) }}", "{{ min(2 * conc * isl, 65536) }}"]
    --max-num-seqs: {family: scheduling, values: ["{{ conc }}"]}  # never fewer: that would cap the load unseen
    --performance-mode: {family: scheduling}
    --max-cudagraph-capture-size:
      family: scheduling
      values: ["{{ max(2 * conc, 2048) }}"]
      when: &compiled "{{ vendor and not flag('--enforce-eager') }}"
      otherwise: &eager "it needs a GPU, and no --enforce-eager"
    --no-async-scheduling: {family: scheduling}
    --api-server-count: {family: scheduling, values: [4], when: "{{ conc >= 128 }}", otherwise: "one front end keeps up"}
    --stream-interval: {family: scheduling, excluded: "it saves time by delaying tokens, which TPOT does not show"}
    --attention-backend:
      family: backend
      values:
        - "{{ vendor == 'amd' and ('ROCM_AITER_MLA' if mla else 'ROCM_AITER_FA') }}"
        - "{{ vendor == 'nvidia' and not mla and 'FLASHINFER' }}"
        - "{{ mla and {'hopper': 'FLASHMLA', 'blackwell': 'FLASHINFER_MLA'}.get(architecture) }}"
        - "{{ 'TRITON_MLA' if mla else 'TRITON_ATTN' }}"
      when: *gpu
      otherwise: *cpu
      kernel: attention
      speedup: 2
    --moe-backend:
      family: backend
      values:
        - triton
        - "{{ vendor == 'amd' and 'aiter' }}"
        - "{{ architecture == 'blackwell' and 'flashinfer_trtllm' }}"
        - "{{ fp8 and architecture in ('hopper', 'blackwell') and 'deep_gemm' }}"
      when: "{{ vendor and moe is not false }}"
      otherwise: it needs a GPU, and a model with experts
      kernel: experts
      speedup: 2
    --all2all-backend:
      family: backend
      values: [deepep_low_latency, deepep_high_throughput]
      when: "{{ vendor == 'nvidia' and ep > 1 and dp_attention }}"
      otherwise: it needs NVIDIA GPUs, and EP with DP attention
      kernel: all-to-all
      speedup: 3
    --disable-custom-all-reduce:
      {family: backend, when: "{{ vendor and tp > 1 }}", otherwise: "it needs several GPUs", kernel: collectives, speedup: 2}
    --no-enable-prefix-caching: {family: cache, when: "{{ not prefix_len }}", otherwise: "the prompts share a prefix"}
    --optimization-level: {family: kernels, values: [3], when: *compiled, otherwise: *eager}
    --kv-offloading-size:  # GiB of the host's memory, as a second tier of the prefix cache
      family: cache
      values: ["{{ 32 * gpus // (tp if dp_attention else 1) }}"]
      needs: {VLLM_USE_SIMPLE_KV_OFFLOAD: 1}  # the other backend can leave its file in /dev/shm
      when: "{{ vendor and prefix_len and not kv_offload_backend }}"
      otherwise: it needs a GPU, and prompts that share a prefix
    VLLM_ROCM_USE_AITER: {family: backend, values: ["{{ 0 if flag('VLLM_ROCM_USE_AITER') == '1' else 1 }}"], when: "{{ vendor == 'amd' }}", otherwise: "it is for AMD GPUs"}
    VLLM_ROCM_USE_AITER_UNIFIED_ATTENTION:
      family: backend
      values: [1]
      needs: {VLLM_ROCM_USE_AITER: 1, VLLM_ROCM_USE_AITER_MHA: 0}
      when: "{{ vendor == 'amd' and not mla }}"
      otherwise: it is for AMD GPUs, and not for MLA
      kernel: attention
      speedup: 2
    VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS:
      family: kernels
      values: [1]
      needs: {VLLM_ROCM_USE_AITER: 1}
      when: "{{ vendor == 'amd' and moe and mla }}"
      otherwise: it is for DeepSeek's kind of experts on AMD GPUs
    VLLM_ROCM_QUICK_REDUCE_QUANTIZATION:
      {family: backend, values: [INT4], lossy: true, when: "{{ vendor == 'amd' and tp > 1 }}", otherwise: "it needs several AMD GPUs", kernel: collectives, speedup: 3}
    VLLM_USE_NCCL_SYMM_MEM:
      {family: backend, values: [1], when: "{{ vendor == 'nvidia' and tp > 1 }}", otherwise: "it needs several NVIDIA GPUs", kernel: collectives, speedup: 2}
  bundles:
    - when: "{{ moe and conc >= 16 * gpus }}"  # under load, each GPU keeps its own requests' cache and its own experts
      setting: {dp-attn: true, ep: "{{ tp }}", --gpu-memory-utilization: 0.95, VLLM_ROCM_USE_AITER: 1}
    - when: "{{ moe }}"
      setting: {spec-decoding: mtp, draft-tokens: "{{ 3 if conc <= 64 else 2 }}", --kv-cache-dtype: fp8, VLLM_ROCM_USE_AITER: 1}
    - when: "{{ moe is false }}"
      setting: {--gpu-memory-utilization: 0.95, --kv-cache-dtype: fp8, --max-num-batched-tokens: "{{ min(conc * isl, 32768) }}", VLLM_ROCM_USE_AITER: 1}
  metrics:
    running: vllm:num_requests_running
    waiting: vllm:num_requests_waiting
    generated-tokens: vllm:generation_tokens_total
    kv-usage: vllm:kv_cache_usage_perc
    preemptions: vllm:num_preemptions_total
    cache-hits: vllm:prefix_cache_hits_total
    cache-queries: vllm:prefix_cache_queries_total
    accepted-tokens: vllm:spec_decode_num_accepted_tokens_total
    drafts: vllm:spec_decode_num_drafts_total
    kv-transfer-s: vllm:nixl_xfer_time_seconds_sum
    kv-transfers: vllm:nixl_xfer_time_seconds_count
  advice:
    queueing: a higher --max-num-seqs, or a higher --max-num-batched-tokens if prompts are long
    kv_pressure: a higher --gpu-memory-utilization, --kv-cache-dtype fp8, a higher tp, or a lower --max-num-seqs
    frontend_bound: --api-server-count 4
    low_acceptance: a lower num_speculative_tokens in --speculative-config, or real prompts with the chat template
    prefill_bound: a higher --max-num-batched-tokens, a smaller precision, or prefill on workers of its own
    decode_bound: a larger batch, --speculative-config, --kv-cache-dtype fp8, or a smaller precision
  torch-profile:
    flags:
      --profiler-config: {profiler: torch, torch_profiler_dir: "{{ trace_dir }}", torch_profiler_with_stack: false}
  moe: {python: [python3], kernel: "moe_kernels:Vllm", folder-variable: VLLM_TUNED_CONFIG_FOLDER}
  quantize:
    # No scheme touches lm_head. Only the online schemes, of which fp8_per_tensor is fp8's twin, take a list of others.
    flags:
      --quantization: "{{ 'fp8_per_tensor' if scheme == 'fp8' and excluded | reject('eq', 'lm_head') | list else scheme }}"
      --quantization-config: "{{ {'ignore': excluded} if excluded | reject('eq', 'lm_head') | list else none }}"
    excludes: "{{ excluded == ['lm_head'] or scheme in ('fp8', 'mxfp8') or '_per_' in scheme }}"
    kv-flags: {--kv-cache-dtype: "{{ kv_dtype }}"}
