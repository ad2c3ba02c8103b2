llama1b-bf16-h100-transformers:
  image: none
  model: /tmp/real-gpu/model
  model-prefix: llama1b
  precision: bf16
  framework: transformers
  runner: h100
  multinode: false
  scenarios:
    fixed-seq-len:
    - isl: 256
      osl: 64
      search-space:
      - tp: 1
        conc-list:
        - 1
        - 4
        - 16
        - 64
