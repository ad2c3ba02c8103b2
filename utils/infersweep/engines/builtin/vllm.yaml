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
