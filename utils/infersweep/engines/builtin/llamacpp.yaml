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
    flags: {--spec-type: draft-simple, --spec-draft-model: "{{ draft_model }}", --spec-draft-n-max: "{{ draft_tokens }}"}
  mtp: {flags: {--spec-type: draft-mtp, --spec-draft-n-max: "{{ draft_tokens }}"}}
  prefix-cache: {flags: {--cache-prompt: true}}
  no-prefix-cache: {flags: {--no-cache-prompt: true, --cache-ram: 0}}
  kv-offload-native: {flags: {--cache-ram: "{{ dram_gb * 10**9 // 2**20 }}"}}  # MiB
