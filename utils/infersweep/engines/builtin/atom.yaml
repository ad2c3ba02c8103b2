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
