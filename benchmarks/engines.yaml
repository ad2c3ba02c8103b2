# What every model gets from each engine. A recipe with more `match` keys wins over these.

# Fixed-length prompts share no prefix, so the cache would only cost memory and time.
- match: {scenario: fixed-seq-len, framework: [vllm, sglang, trt, atom]}
  prefix-cache: false

- match: {framework: vllm}
  flags:
    --gpu-memory-utilization: 0.9
    --max-num-seqs: "{{ max(max_conc, 64) }}"

- match: {framework: sglang}
  flags:
    --mem-fraction-static: 0.82
    --max-running-requests: "{{ max(max_conc, 64) }}"

- match: {framework: trt}
  flags:
    --max_batch_size: "{{ max_conc }}"
  options:
    cuda_graph_config: {enable_padding: true, max_batch_size: "{{ max_conc }}"}
    kv_cache_config: {free_gpu_memory_fraction: 0.8}

- match: {framework: trt, scenario: fixed-seq-len}
  flags:
    # Room for one whole prompt beside a decode step, drafts included, of every other request.
    --max_num_tokens: "{{ max(8192, isl + max_conc * (1 + draft_tokens) + 64) }}"

- match: {framework: atom}
  flags:
    --max-num-seqs: "{{ max(max_conc, 64) }}"

- match: {framework: vllm, hardware: [mi300x, mi325x, mi355x]}
  env: {VLLM_ROCM_USE_AITER: 1}

- match: {framework: sglang, hardware: [mi300x, mi325x, mi355x]}
  env: {SGLANG_USE_AITER: 1}
