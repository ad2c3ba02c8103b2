# vLLM's router, which the image must hold. Checked against vllm-router 0.1.17.
name: vllm-router
command: [vllm-router]
flags:
  --host: "{{ host }}"
  --port: "{{ port }}"
  --prometheus-host: "{{ host }}"
  --prometheus-port: "@@METRICS_PORT@@"
  --worker-startup-timeout-secs: 86400  # our own deadline comes first
  --worker-startup-check-interval: 1
  --disable-retries: true  # a retry would hide a lost request
  # Each worker and each DP rank has a prefix cache of its own, so a replayed session must stay on one.
  --policy: "{{ kind == 'agentic' and 'consistent_hash' }}"
  --intra-node-data-parallel-size: "{{ kind == 'agentic' and dp_attention and not kv_transfer and tp }}"
  --request-timeout-secs: "{{ kind == 'agentic' and 86400 }}"
api-key: [--api-key, OPENAI_API_KEY]  # between prefill and decode it sends the second
session-header: X-Session-ID
ranks-per-worker: "{{ tp if kind == 'agentic' and dp_attention and not kv_transfer else 1 }}"
registry: sglang-router  # it lists its workers in the same way
aggregated: [--worker-urls]
each-server: ["http://{{ host }}:{{ port }}"]
disagg: [--vllm-pd-disaggregation]
each-prefill: [--prefill, "http://{{ host }}:{{ port }}"]
each-decode: [--decode, "http://{{ host }}:{{ port }}"]
