# SGLang workers behind SGLang's own router. Router flags checked against the wheel of sglang-router 0.3.2.
extends: sglang
dialect: {metrics-path: null}  # the router's are on another port

multi-node:
  router:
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
    registry: sglang-router
    aggregated: [--worker-urls]
    each-server: ["http://{{ host }}:{{ port }}"]
    disagg: [--pd-disaggregation]
    each-prefill: [--prefill, "http://{{ host }}:{{ port }}", "@@BOOTSTRAP_PORT@@"]
    each-decode: [--decode, "http://{{ host }}:{{ port }}"]
