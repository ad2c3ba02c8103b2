command: [python3, -m, sglang.launch_server]
flags:
  --model-path: "{{ weights }}"
  --host: "{{ host }}"
  --port: "{{ port }}"
  --served-model-name: "{{ model }}"
  --enable-cache-report: true  # reports cached tokens, which the verdict needs
  --enable-metrics: true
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
api-key: [--api-key]
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('sglang'))"]
releases:
  # Dynamo's and NGC's images hold SGLang under version numbers of their own.
  images: ['(?:^|/)lmsysorg/sglang(?:-rocm)?:v(\d[\w.]*)']
  parser: [-m, sglang.launch_server]
  flag-list: sglang
  repository: sgl-project/sglang
routers: [sglang-router]
vars:
  # 1.0 renamed flags and refuses the old ones.
  sglang_1: "{{ image_version >= [1] or 'lmsysorg/sglang:latest' in image }}"
  deepseek_v4: "{{ 'deepseek-v4' in model | lower or model_prefix.startswith('dsv4') }}"
  # The model keeps Mamba states or a sliding window in a second pool, beside its full KV cache.
  hybrid_cache: >-
    {{ ['qwen3.5', 'qwen3.6', 'qwen3-next', 'kimi-linear', 'nemotron-h', 'nemotron-3', 'falcon-h1', 'gpt-oss', 'llama-4', 'mimo-v2']
    | select('in', (model ~ ' ' ~ model_prefix) | lower) | list != [] }}
  tool_parser: null

settings:
  tp: {flags: {--tensor-parallel-size: "{{ tp }}"}}
  pp: {flags: {--pipeline-parallel-size: "{{ pp }}"}}
  ep: {flags: {--ep-size: "{{ ep }}"}}
  dp-attn:
    requires:
      - that: "{{ not (sglang_1 and routed_by == 'sglang-router' and kind == 'agentic' and not kv_transfer) }}"
        otherwise: >-
          sglang-router 0.3.2 neither sees nor can choose the DP ranks of SGLang 1.0, so sessions would not stay on one;
          use an older image, remove `router`, or describe a router that can under another name in engines/sglang.yaml
    flags:
      --attn-dp-size: "{{ sglang_1 and tp }}"
      --dp-size: "{{ not sglang_1 and tp }}"
      --enable-dp-attention: "{{ not sglang_1 }}"
  dcp: {flags: {--dcp-size: "{{ dcp }}"}}
  # No pcp: SGLang's prefill context parallelism divides the GPUs of TP, where a config's pcp-size multiplies them.
  context-length: {flags: {--context-length: "{{ max_model_len }}"}}
  mtp:
    requires:
      - &speculates
        that: "{{ flag('--speculative-algorithm') and 'ngram' not in flag('--speculative-algorithm') | string | lower }}"
        otherwise: "a recipe removes the config's speculation, or makes it n-gram guessing"
    flags: &chain
      --speculative-algorithm: EAGLE
      --speculative-num-steps: "{{ draft_tokens }}"
      --speculative-eagle-topk: 1
      --speculative-num-draft-tokens: "{{ draft_tokens + 1 }}"
  draft_model:
    requires:
      - {that: "{{ draft_model }}", otherwise: "name the drafter in a recipe, as `vars: {draft_model: ORG/NAME}`"}
      - *speculates
    flags: {<<: *chain, --speculative-algorithm: STANDALONE, --speculative-draft-model-path: "{{ draft_model }}"}
  acceptance-length:
    env:
      SGLANG_SIMULATE_ACC_LEN: "{{ acceptance_length }}"
      SGLANG_SIMULATE_ACC_METHOD: match-expected
      SGLANG_SIMULATE_ACC_TOKEN_MODE: real-draft-token
  prefix-cache: {}  # it is on unasked
  no-prefix-cache: {flags: {--disable-radix-cache: true}}
  tool-calls:
    requires:
      - that: "{{ flag('--tool-call-parser') }}"
        otherwise: "SWE-bench's agent calls tools; name the model's parser in a recipe, as `vars: {tool_parser: NAME}`"
    flags: {--tool-call-parser: "{{ tool_parser }}"}
  kv-offload-hicache:
    requires:
      - that: "{{ flag('--enable-hierarchical-cache') }}"
        otherwise: "a recipe removes the config's offload backend hicache"
      - that: "{{ not deepseek_v4 or flag('--hicache-ratio') }}"
        otherwise: >-
          DeepSeek-V4 refuses --hicache-size; set --hicache-ratio in a recipe, to the {{ dram_gb // gpus }} GB of a rank
          divided by the size of its KV cache on the GPU, or use the site's own script
    flags:
      --enable-hierarchical-cache: true
      # In GB for each rank. Before 0.5.17 a hybrid model takes as much again for its second pool.
      --hicache-size: >-
        {{ not deepseek_v4 and dram_gb // gpus // (2 if hybrid_cache and not sglang_1 and image_version < [0, 5, 17] else 1) }}

multi-node:
  workers:
    env: {SGLANG_HOST_IP: "@@ADDRESS@@"}
  span:
    flags:
      --nnodes: "@@NODES@@"
      --node-rank: "@@NODE_RANK@@"
      --dist-init-addr: "@@LEADER_ADDRESS@@:@@DIST_PORT@@"
  disagg:
    requires:
      - that: "{{ kv_transfer in (none, 'mooncake', 'nixl', 'mori') }}"
        otherwise: "it moves the KV cache by mooncake, nixl or mori, not by {{ kv_transfer }}"
      - that: "{{ not kv_transfer or flag('--disaggregation-transfer-backend') == kv_transfer }}"
        otherwise: "the config moves the KV cache by {{ kv_transfer }}, and a recipe changes --disaggregation-transfer-backend"
    flags: {--disaggregation-mode: "{{ role }}", --disaggregation-transfer-backend: "{{ kv_transfer }}"}
  prefill:
    flags: {--disaggregation-bootstrap-port: "@@BOOTSTRAP_PORT@@"}

failures:
  gpu_out_of_memory:
    patterns: ['Not enough memory\. Please try to increase', leave no GPU memory]
    advice: >-
      if the weights do not fit, raise `tp` or take a smaller precision; otherwise lower --chunked-prefill-size or
      --max-running-requests, or change --mem-fraction-static
  host_out_of_memory:
    patterns: ['Not enough host memory(?! for request)']
    advice: lower `dram-utilization` in the config, or --hicache-ratio in the recipe
  context_too_long:
    patterns: ['ValueError: .*is greater than the derived context_length']
  port_in_use:
    patterns: ['Port is already in use\.', 'port at \d+ is not available', 'port \d+ is already in use\.']
  worker_died:
    patterns: ['(?i)received sigquit|sigquit received', 'watchdog timeout \((?!.*soft=True)', scheduler is dead, crashed with exit code]

tuning:
  help: [python3, -m, sglang.launch_server, --help]
  flags: {--revision: "{{ revision }}"}
  families:
    speculation: speculative|draft
    cache: radix|hicache|hierarchical|lmcache|flexkv|disaggregation|sparse|prefix-cache
    layout: parallel|-(tp|pp|dp|ep|cp|dcp)-|nnodes|node-rank|eplb|expert
    memory: mem-|memory|kv-cache|page-size|total-tokens|context-length|offload|swa-|quantiz|dtype
    scheduling: schedul|prefill-(size|tokens|delayer|decode|max)|chunk|requests|overlap|cuda-graph|tokenizer-worker|stream-
    backend: backend|all-?reduce|nccl|symm-mem|deepep|mscclpp
    kernels: compile|fus(ed|ion)|autotune|triton|kernel
  parameters:
    --enable-dp-lm-head: {family: layout, when: "{{ dp_attention }}", otherwise: "it needs DP attention"}
    --mem-fraction-static: {family: memory, values: [0.9, 0.8]}
    --page-size: {family: memory, values: [64]}
    --kv-cache-dtype: {family: memory, values: [fp8_e4m3], lossy: true, when: &gpu "{{ vendor }}", otherwise: &cpu "there is no GPU"}
    --chunked-prefill-size:
      family: scheduling
      values: ["{{ min(conc * isl, 32768) }}", "{{ min(max(conc * isl // 4, 512), 4096) }}", "{{ min(2 * conc * isl, 65536) }}"]
    --max-running-requests: {family: scheduling, excluded: "the client's concurrency sets the load, and requests that queue are diagnosed instead"}
    --enable-mixed-chunk: {family: scheduling, conflicts: [spec-decoding]}
    --schedule-conservativeness: {family: scheduling, values: [0.3, 1.5]}
    --scheduler-recv-interval: {family: scheduling, values: [10, 30]}
    --cuda-graph-max-bs-decode: &graphs {family: scheduling, values: ["{{ conc }}"], when: *gpu, otherwise: *cpu}
    --cuda-graph-max-bs: *graphs  # before 1.0
    --stream-interval: {family: scheduling, excluded: "it saves time by delaying tokens, which TPOT does not show"}
    --attention-backend:
      family: backend
      values:
        - "{{ 'aiter' if vendor == 'amd' else 'flashinfer' }}"
        - "{{ {'hopper': 'fa3', 'blackwell': 'trtllm_mla' if mla else 'trtllm_mha'}.get(architecture) }}"
        - triton
      when: *gpu
      otherwise: *cpu
      kernel: attention
      speedup: 2
    --moe-runner-backend:
      family: backend
      values:
        - triton
        - "{{ vendor == 'amd' and 'aiter' }}"
        - "{{ architecture == 'blackwell' and 'flashinfer_trtllm' }}"
        - "{{ fp8 and architecture in ('hopper', 'blackwell') and 'deep_gemm' }}"
      when: &moe "{{ vendor and moe is not false }}"
      otherwise: &dense "it needs a GPU, and a model with experts"
      kernel: experts
      speedup: 2
    --moe-a2a-backend:
      {family: backend, values: [deepep], when: "{{ vendor == 'nvidia' and ep > 1 }}", otherwise: "it needs NVIDIA GPUs and EP", kernel: all-to-all, speedup: 3}
    --enable-symm-mem:
      {family: backend, when: "{{ vendor == 'nvidia' and tp > 1 }}", otherwise: "it needs several NVIDIA GPUs", kernel: collectives, speedup: 2}
    --disable-custom-all-reduce:
      {family: backend, when: "{{ vendor and tp > 1 }}", otherwise: "it needs several GPUs", kernel: collectives, speedup: 2}
    --disable-radix-cache: {family: cache, when: "{{ not prefix_len }}", otherwise: "the prompts share a prefix"}
    --schedule-policy: {family: cache, values: [lpm], when: "{{ prefix_len }}", otherwise: "the prompts share no prefix"}
    --enable-torch-compile: {family: kernels, when: "{{ conc <= 32 }}", otherwise: "it compiles batches of up to 32"}
    --disable-shared-experts-fusion: {family: kernels, when: *moe, otherwise: *dense, kernel: experts, speedup: 1.3}
    --enable-hierarchical-cache:  # the host's memory, as a second tier of the prefix cache
      family: cache
      needs: {--hicache-size: 32}
      when: "{{ vendor and prefix_len and not kv_offload_backend and not deepseek_v4 }}"
      otherwise: it needs a GPU, and prompts that share a prefix
    # An image may set these either way, so both values are tried.
    SGLANG_USE_AITER: {family: backend, values: [1, 0], when: "{{ vendor == 'amd' }}", otherwise: "it is for AMD GPUs"}
    ROCM_QUICK_REDUCE_QUANTIZATION:
      {family: backend, values: [INT4], lossy: true, when: "{{ vendor == 'amd' and tp > 1 }}", otherwise: "it needs several AMD GPUs", kernel: collectives, speedup: 3}
    SGLANG_ENABLE_JIT_DEEPGEMM:
      {family: backend, values: [0], when: "{{ fp8 and architecture in ('hopper', 'blackwell') }}", otherwise: "it is for fp8 on Hopper and Blackwell"}
  bundles:
    - when: "{{ moe and conc >= 16 * gpus }}"  # under load, each GPU keeps its own requests' cache and its own experts
      setting: {dp-attn: true, ep: "{{ tp }}", SGLANG_USE_AITER: 1}
    - when: "{{ moe }}"
      setting: {spec-decoding: mtp, draft-tokens: "{{ 3 if conc <= 64 else 2 }}", --kv-cache-dtype: fp8_e4m3, SGLANG_USE_AITER: 1}
    - when: "{{ moe is false }}"
      setting: {--mem-fraction-static: 0.9, --kv-cache-dtype: fp8_e4m3, --scheduler-recv-interval: 10, SGLANG_USE_AITER: 1}
  metrics:
    running: sglang:num_running_reqs
    waiting: sglang:num_queue_reqs
    generated-tokens: sglang:generation_tokens_total
    kv-usage: sglang:token_usage
    preemptions: sglang:num_retracted_requests_total
    cache-hits: sglang:cached_tokens_total
    cache-queries: sglang:prompt_tokens_total
    acceptance-length: sglang:spec_accept_length
    kv-transfer-ms: sglang:kv_transfer_latency_ms_sum
    kv-transfers: sglang:kv_transfer_latency_ms_count
  advice:
    queueing: a higher --max-running-requests, or a higher --chunked-prefill-size if prompts are long
    kv_pressure: a higher --mem-fraction-static, --kv-cache-dtype fp8_e4m3, a higher tp, or a higher --schedule-conservativeness
    frontend_bound: --tokenizer-worker-num 4
    low_acceptance: a lower --speculative-num-steps, or real prompts with the chat template
    rank_imbalance: another --load-balance-method
    prefill_bound: a higher --chunked-prefill-size, a smaller precision, or prefill on workers of its own
    decode_bound: a larger batch, --speculative-algorithm, --kv-cache-dtype fp8_e4m3, or a smaller precision
  preemption-log: KV cache pool is full
  torch-profile: {env: {SGLANG_TORCH_PROFILER_DIR: "{{ trace_dir }}"}}
  moe: {python: [python3], kernel: "moe_kernels:Sglang", folder-variable: SGLANG_MOE_CONFIG_DIR}
  quantize:
    flags: {--quantization: "{{ scheme }}"}
    env: {SGLANG_FP8_IGNORED_LAYERS: "{{ excluded | join(',') or none }}"}
    excludes: "{{ scheme == 'fp8' }}"
    kv-flags: {--kv-cache-dtype: "{{ kv_dtype }}"}
