# Qwen3.5
- match: {model-prefix: qwen3.5}
  vars: {tool_parser: qwen3_coder}

- match: {model-prefix: qwen3.5, spec-decoding: mtp}
  vars: {draft_tokens: 3}

- match: {model-prefix: qwen3.5, framework: sglang}
  flags:
    --reasoning-parser: qwen3
    --chunked-prefill-size: 16384

- match: {model-prefix: qwen3.5, framework: vllm}
  flags:
    --reasoning-parser: qwen3
    --language-model-only: true  # the vision tower would take memory from the KV cache

# A lane's subagents put more requests in flight than there are lanes.
- match: {model-prefix: qwen3.5, framework: vllm, scenario: agentic-coding}
  flags: {--max-num-seqs: "{{ max(4 * max_conc, 64) }}"}

- match: {model-prefix: qwen3.5, framework: sglang, scenario: agentic-coding}
  flags: {--max-running-requests: "{{ max(4 * max_conc, 64) }}"}
