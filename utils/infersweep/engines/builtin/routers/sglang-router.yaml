# SGLang's own router, which the image must hold. Checked against sglang-router 0.3.2.
name: sglang-router
command: [python3, -m, sglang_router.launch_router]
flags:
  --host: "{{ host }}"
  --port: "{{ port }}"
  --prometheus-host: "{{ host }}"
  --prometheus-port: "@@METRICS_PORT@@"
  --worker-startup-timeout-secs: 86400  # our own deadline comes first
  --worker-startup-check-interval: 1
  --disable-retries: true  # a retry would hide a lost request
  # Each worker and each DP rank has a prefix cache of its own, so a replayed session must stay on one.
  --policy: "{{ kind == 'agentic' and 'manual' }}"  # a key stays where it first went; 0.3.2 has no consistent_hashing
  --dp-aware: "{{ kind == 'agentic' and dp_attention and not kv_transfer }}"
  --request-timeout-secs: "{{ kind == 'agentic' and 86400 }}"
api-key: [--api-key]
session-header: X-SMG-Routing-Key
ranks-per-worker: "{{ tp if kind == 'agentic' and dp_attention and not kv_transfer else 1 }}"
registry: sglang-router
aggregated: [--worker-urls]
each-server: ["http://{{ host }}:{{ port }}"]
disagg: [--pd-disaggregation]
each-prefill: [--prefill, "http://{{ host }}:{{ port }}", "@@BOOTSTRAP_PORT@@"]
each-decode: [--decode, "http://{{ host }}:{{ port }}"]
