# DeepSeek-R1
- match: {model-prefix: dsr1, spec-decoding: mtp}
  vars: {draft_tokens: 2}

- match: {model-prefix: dsr1, framework: sglang}
  vars: {tool_parser: deepseekv3}
  flags:
    --trust-remote-code: true
    --kv-cache-dtype: fp8_e4m3
    --chunked-prefill-size: 32768

- match: {model-prefix: dsr1, framework: sglang, hardware: [h100, h200]}
  flags: {--attention-backend: flashinfer}

- match: {model-prefix: dsr1, framework: sglang, hardware: [mi300x, mi355x]}
  flags: {--attention-backend: aiter}

- match: {model-prefix: dsr1, framework: trt}
  flags: {--trust_remote_code: true}
  options:
    kv_cache_config: {dtype: fp8}

- match: {model-prefix: dsr1, framework: atom}
  flags: {--kv_cache_dtype: fp8}
