match:
  model-prefix: llama1b
flags:
  --dtype: bfloat16
  --cb-max-memory-percent: 0.3
load:
  requests-per-conc: 3
  min-requests: 10
  warmups-per-conc: 1
