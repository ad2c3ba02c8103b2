command: [toy-server, "{{ model }}"]
flags: {--port: "{{ port }}"}
env: {TOY_MODE: fast}
settings:
  tp: {flags: {--tp: "{{ tp }}"}}
  ep: {}
  dp-attn: {}
  mtp: {flags: {--speculate: {tokens: 2}}}
  no-prefix-cache: {}
  prefix-cache: {}
