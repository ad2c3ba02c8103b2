# llama.cpp's server, checked against build 9222. The weights are a GGUF file, or a Hub repository that holds one.
command: [llama-server]
flags:
  --model: "{{ weights.endswith('.gguf') and weights }}"
  --hf-repo: "{{ not weights.endswith('.gguf') and weights }}"
  --alias: "{{ model }}"
  --host: "{{ host }}"
  --port: "{{ port }}"
  --metrics: true
aliases:
  -m: --model
  -c: --ctx-size
  -np: --parallel
  -t: --threads
  -b: --batch-size
  -ub: --ubatch-size
  -sm: --split-mode
dialect: {keep-alive: false}  # it closes the connection after a stream, whatever its headers say
api-key: [LLAMA_API_KEY]
version-command: [llama-server, --version]
boot-timeout-s: 600

settings:
  tp: {flags: {--split-mode: "{{ tp > 1 and 'row' }}"}}
  pp:
    requires:
      - {that: "{{ tp == 1 }}", otherwise: "it splits a model by rows or by layers, so tp or pp must be 1"}
    flags: {--split-mode: layer}
  # The context is shared among the slots, of which there are four unless --parallel says otherwise.
  context-length: {flags: {--ctx-size: "{{ max_model_len * flag('--parallel', 4) }}"}}
  draft_model:
    requires:
      - {that: "{{ draft_model }}", otherwise: "name the drafter in a recipe, as `vars: {draft_model: FILE.gguf}`"}
      - &speculates
        that: "{{ 'draft' in flag('--spec-type', '') }}"
        otherwise: "a recipe removes the config's speculation, or makes it n-gram guessing"
    flags: {--spec-type: draft-simple, --spec-draft-model: "{{ draft_model }}", --spec-draft-n-max: "{{ draft_tokens }}"}
  mtp: {requires: [*speculates], flags: {--spec-type: draft-mtp, --spec-draft-n-max: "{{ draft_tokens }}"}}
  prefix-cache: {flags: {--cache-prompt: true}}
  no-prefix-cache: {flags: {--no-cache-prompt: true, --cache-ram: 0}}
  kv-offload-native:
    requires:
      - {that: "{{ flag('--cache-ram', 0) | int }}", otherwise: "a recipe removes the config's offload backend native"}
    flags: {--cache-ram: "{{ dram_gb * 10**9 // 2**20 }}"}  # MiB

failures:
  unknown_flag:
    patterns: ['^error: invalid argument: ', '^error while handling argument']
  host_out_of_memory:
    patterns: ['(?i)cpu.*failed to allocate', 'failed to allocate CPU']
    advice: lower --parallel or the context, since each slot has a KV cache of its own
  model_missing:
    patterns: [failed to open GGUF file]
  port_in_use:
    patterns: ["couldn't bind HTTP server socket"]

tuning:
  help: [llama-server, --help]
  flags: {--offline: "{{ not download }}"}
  families:
    speculation: spec|draft|lookup-cache
    layout: split|main-gpu|device|gpu-layers|cpu-moe|override-tensor|numa|rpc
    cache: cache-(prompt|reuse|ram|idle)|checkpoint|slot-(save|prompt)|context-shift
    memory: ctx|cache-type|kv-|mmap|mlock|swa|fit|direct-io|no-host
    scheduling: threads|cpu-|prio|poll|batch|parallel
    backend: flash-attn|op-offload|backend-sampling
    kernels: repack
  parameters:
    --parallel: {family: scheduling, values: ["{{ conc }}", "{{ max(conc // 2, 1) }}"]}
    --threads: {family: scheduling, values: ["{{ max(cores // 2, 1) }}", "{{ max(cores - 1, 1) }}"]}
    --ubatch-size: {family: scheduling, values: [128, 2048]}
    --batch-size: {family: scheduling, values: [512]}
    --poll: {family: scheduling, values: [0]}
    --kv-unified: {family: memory}
    --no-mmap: {family: memory}
    --cache-type-k: {family: memory, values: [q8_0], lossy: true}
    --cache-type-v: {family: memory, values: [q8_0], lossy: true, needs: {--flash-attn: "on"}}
    --flash-attn: {family: backend, values: ["off", "on"], kernel: attention, speedup: 3}
    --backend-sampling: {family: backend, when: "{{ vendor }}", otherwise: "there is no GPU to sample on"}
    --cache-ram: {family: cache, values: [0], when: "{{ not prefix_len }}", otherwise: "the prompts share a prefix"}
    --no-repack: {family: kernels, when: "{{ not vendor }}", otherwise: "only the CPU's kernels repack weights"}
    --spec-type: {family: speculation, excluded: "guesses from n-grams are accepted far too often on random prompts"}
  metrics:
    running: llamacpp:requests_processing
    waiting: llamacpp:requests_deferred
    generated-tokens: llamacpp:tokens_predicted_total
  advice:
    queueing: a higher --parallel
    kv_pressure: a higher --ctx-size, or a lower --parallel
    frontend_bound: a higher --threads-http
  preemption-log: failed to find free space in the KV cache
  quantize:
    command: [llama-quantize, --allow-requantize, "{{ excluded }}", "{{ weights }}", "{{ target }}", "{{ scheme }}"]
    exclude: [--tensor-type, "{{ layer }}=f16"]
    suffix: .gguf
    kv-flags: {--cache-type-k: "{{ kv_dtype }}", --cache-type-v: "{{ kv_dtype }}"}
