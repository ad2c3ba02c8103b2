# vLLM workers behind vllm-router, which the image must hold. Router flags checked against its wheel 0.1.17.
extends: vllm
dialect: {metrics-path: null}  # the router's are on another port

multi-node:
  router:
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
    registry: sglang-router  # it lists its workers in the same way
    aggregated: [--worker-urls]
    each-server: ["http://{{ host }}:{{ port }}"]
    disagg: [--vllm-pd-disaggregation]
    each-prefill: [--prefill, "http://{{ host }}:{{ port }}"]
    each-decode: [--decode, "http://{{ host }}:{{ port }}"]
