# Dynamo's frontend, which finds its workers through etcd and NATS. Checked against the wheel of ai-dynamo 1.6.1.
name: dynamo-router
command: [python3, -m, dynamo.frontend]
flags: {--http-host: "{{ host }}", --http-port: "{{ port }}"}
env: &discovery
  ETCD_ENDPOINTS: "http://@@ETCD_0_HOST@@:@@ETCD_0_PORT@@"
  NATS_SERVER: "nats://@@NATS_0_HOST@@:@@NATS_0_PORT@@"
  DYN_TCP_RPC_HOST: "{{ host }}"  # otherwise it picks an interface by itself
  DYN_TCP_RESPONSE_STREAM_HOST: "{{ host }}"
worker-env: *discovery
registry: dynamo

# Their state goes in a fresh folder of the node's own disk: a network file system is too slow for etcd's leases.
services:
  etcd:
    command: [sh, -c, 'state=$(mktemp -d); trap ''rm -rf "$state"'' EXIT TERM; etcd --data-dir "$state" "$@"', etcd]
    flags:
      --listen-client-urls: "http://{{ host }}:{{ port }}"
      --advertise-client-urls: "http://{{ host }}:{{ port }}"
      --listen-peer-urls: "http://127.0.0.1:@@PEER_PORT@@"
      --initial-advertise-peer-urls: "http://127.0.0.1:@@PEER_PORT@@"
      --initial-cluster: "default=http://127.0.0.1:@@PEER_PORT@@"
  nats:
    command: [sh, -c, 'state=$(mktemp -d); trap ''rm -rf "$state"'' EXIT TERM; nats-server --store_dir "$state" "$@"', nats]
    flags:
      --jetstream: true
      --addr: "{{ host }}"
      --port: "{{ port }}"
