# What `infersweep demo` measures: a small real model on this machine's CPU.
smollm2-int8-cpu-llamacpp:
  image: none  # a plain process needs no container
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  model-prefix: smollm2
  precision: int8
  framework: llamacpp
  runner: cpu
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 16
        osl: 32
        search-space:
          - {tp: 1, conc-list: [1, 2, 4, 8]}  # a CPU is saturated by then, and a point's time grows with its conc
