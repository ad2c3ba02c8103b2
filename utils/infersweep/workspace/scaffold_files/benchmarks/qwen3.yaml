# Extra flags for the configs that this matches. max_conc is the top of the ladder, so one boot serves all of it.
match: {model-prefix: qwen3, framework: vllm}
flags:
  --gpu-memory-utilization: 0.9
  --max-num-seqs: "{{ max_conc }}"
