# GSM8K's prompts take about 1,000 tokens, and these models think before they answer. Whatever the length of its row,
# an eval therefore gets the context of an 8k1k one, at which the thresholds were set.
match: {kind: eval, scenario: fixed-seq-len, model-prefix: [dsr1, gptoss, qwen3.5]}
vars:
  max_model_len: "{{ max(max_model_len, 9472) }}"
