# xDiT's own command, checked against the source of xfuser 0.7.0. It has no server.
command: [xdit]
task: true
flags:
  --model: "{{ weights }}"
  --master_port: "{{ port }}"
  --output_directory: "{{ dir }}/output"
  --warmup_calls: "@@WARMUPS@@"
  --num_iterations: "@@CALLS@@"
  --seed: 42
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('xfuser'))"]
releases: {repository: xdit-project/xDiT}
# Its parser reads --a-b as --a_b.
aliases:
  --tensor-parallel-degree: --tensor_parallel_degree
  --pipefusion-parallel-degree: --pipefusion_parallel_degree
  --data-parallel-degree: --data_parallel_degree
  --ulysses-degree: --ulysses_degree
  --ring-degree: --ring_degree
  --use-cfg-parallel: --use_cfg_parallel
  --num-inference-steps: --num_inference_steps
  --batch-size: --batch_size

settings:
  tp:
    requires:
      - {that: "{{ scenario == 'images' }}", otherwise: "it makes only images"}
    # No recipe may change these, since a result is labelled by them.
    flags:
      --tensor_parallel_degree: "{{ tp }}"
      --data_parallel_degree: null
      --batch_size: null
      --width: "{{ image_width }}"
      --height: "{{ image_height }}"
      --num_inference_steps: "{{ image_steps }}"
      --prompt: "{{ ['A detailed photograph of a lighthouse at dawn'] * images_per_request }}"
  pp: {flags: {--pipefusion_parallel_degree: "{{ pp }}"}}
  ulysses: {flags: {--ulysses_degree: "{{ ulysses }}"}}
  ring: {flags: {--ring_degree: "{{ ring }}"}}
  cfg:
    requires:
      - {that: "{{ cfg == 2 }}", otherwise: "guidance has two branches, so cfg must be 1 or 2"}
    flags: {--use_cfg_parallel: true}
  no-prefix-cache: {}

failures:
  gpu_out_of_memory:
    advice: raise `pp`, ask for fewer images a request, or set --enable_tiling or --enable_model_cpu_offload
  model_missing:
    patterns: ['Model \S+ not found in registry']
    advice: xDiT takes only the models that it lists, by their names on the Hub; a gated one needs HF_TOKEN

tuning:
  help: [xdit, --help]
  families:
    layout: degree|parallel
    cache: cache
    memory: offload|tiling|slicing|shard
    backend: attention_backend|attn
    kernels: compile|gemms|channels_last
  parameters:
    --use_torch_compile: {family: kernels}
    --use_vae_channels_last_format: {family: kernels}
    --attention_backend: {family: backend, values: [flash_3, cudnn, aiter, flash]}
    --use_parallel_vae: {family: layout, when: "{{ gpus > 1 }}", otherwise: "there is one GPU"}
    --use_fp8_gemms: {family: kernels, lossy: true}
    --cache_method: {family: cache, values: [fbcache, teacache], lossy: true}
