# The demo's model, which `infersweep demo` converts into the cache.
match: {model: HuggingFaceTB/SmolLM2-135M-Instruct, framework: llamacpp}
vars:
  weights: "{{ cache }}/models/SmolLM2-135M-Instruct-Q8_0.gguf"
flags:
  --parallel: "{{ max_conc }}"  # a slot for every request of the top rung, so that one boot serves the ladder
  --threads: 1  # leaves a core of two to the load generator
load:
  method: steady
  # Shared cores are noisy. These let the demo end in a minute or two.
  max-error-pct: 15
  requests-per-conc: 3
