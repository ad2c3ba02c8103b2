# The demo's model, which `infersweep demo` converts into the cache.
match: {model: HuggingFaceTB/SmolLM2-135M-Instruct, framework: llamacpp}
vars:
  weights: "{{ cache }}/models/SmolLM2-135M-Instruct-Q8_0.gguf"
flags:
  --parallel: "{{ max_conc }}"  # a slot for every request of the top rung, so that one boot serves the ladder
  --threads: 1  # leaves a core of two to the load generator
load:
  # Far fewer requests than the usual ten a slot, to finish in a minute.
  requests-per-conc: 1
  min-requests: 8
  warmups-per-conc: 1
