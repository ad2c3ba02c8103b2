fixed:
  image: example/engine:1
  model: example/Toy
  model-prefix: toy
  precision: fp8
  framework: toy
  runner: lab
  multinode: false
  scenarios:
    fixed-seq-len:
    - isl: 1024
      osl: 1024
      search-space:
      - {tp: 2, conc-list: [4]}
      - {tp: 8, ep: 8, dp-attn: true, spec-decoding: mtp, conc-list: [64]}
replay:
  image: example/engine:1
  model: example/Toy
  model-prefix: toy
  precision: fp8
  framework: toy
  runner: cluster:lab
  multinode: false
  scenarios:
    agentic-coding:
    - search-space:
      - {tp: 4, kv-offloading: none, conc-list: [8]}
scripted:
  image: example/engine:1
  model: example/Toy
  model-prefix: toy
  precision: fp4
  framework: theirs
  runner: site
  multinode: true
  disagg: true
  kv-p2p-transfer: nixl
  router: {name: their-router, version: "1.0"}
  scenarios:
    fixed-seq-len:
    - isl: 8192
      osl: 1024
      search-space:
      - conc-list: [16]
        prefill: {num-worker: 1, tp: 4, ep: 1, dp-attn: false, additional-settings: [PREFILL_NODES=1]}
        decode: {num-worker: 2, tp: 8, ep: 8, dp-attn: true}
