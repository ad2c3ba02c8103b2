# `transformers serve`, checked against transformers 5.17.0. It serves on one device, at the model's own context.
command: [transformers, serve, "{{ weights }}"]
flags:
  --continuous-batching: true
  --host: "{{ host }}"
  --port: "{{ port }}"
served-model: "{{ weights }}"  # it refuses any other name
dialect:
  # It refuses ignore_eos. No token has the id -1, so nothing ends a reply early.
  fixed-length-body: {generation_config: '{"eos_token_id": -1}'}
  token-ids: false
  metrics-path: null
version-command: [transformers, version]
boot-timeout-s: 900
