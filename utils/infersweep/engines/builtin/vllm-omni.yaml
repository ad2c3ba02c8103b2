# vLLM-Omni's diffusion models, checked against the source of vllm-omni 0.30.0.
command: [vllm, serve, "{{ weights }}", --omni]
flags:
  --host: "{{ host }}"
  --port: "{{ port }}"
  --served-model-name: "{{ model }}"
aliases:
  -tp: --tensor-parallel-size
  -pp: --pipeline-parallel-size
  --usp: --ulysses-degree
  --ring: --ring-degree
api-key: [VLLM_API_KEY]
dialect: {metrics-path: null}
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('vllm-omni'))"]
releases:
  images: ['(?:^|/)vllm/vllm-omni(?:-[a-z]+)?:v(\d[\w.]*)']
  repository: vllm-project/vllm-omni
  underscores: true

settings:
  tp:
    requires:
      - {that: "{{ scenario == 'images' }}", otherwise: "it makes images; for tokens, the framework is vllm"}
      - {that: "{{ images_per_request <= 10 }}", otherwise: "it makes at most 10 images a request"}
    flags: {--num-gpus: "{{ gpus }}", --tensor-parallel-size: "{{ tp }}", --allgather-degree: null}
  pp: {flags: {--pipeline-parallel-size: "{{ pp }}"}}
  ulysses: {flags: {--ulysses-degree: "{{ ulysses }}"}}
  ring: {flags: {--ring-degree: "{{ ring }}"}}
  cfg: {flags: {--cfg-parallel-size: "{{ cfg }}"}}
  no-prefix-cache: {}

failures:
  gpu_out_of_memory:
    advice: raise `tp`, ask for fewer images a request, or set --vae-use-tiling or --enable-layerwise-offload

tuning:
  help: [vllm, serve, --omni, --help=all]
  families:
    layout: parallel|degree|num-gpus|hsdp
    cache: cache
    memory: offload|vae-use|quantization
    scheduling: max-num-seqs|batch|step-execution
    backend: attention
    kernels: compile|eager
  parameters:
    --diffusion-compile-granularity: {family: kernels, values: [full]}
    --no-diffusion-compile-dynamic: {family: kernels}
    --max-num-seqs: {family: scheduling, values: ["{{ conc }}"], when: "{{ conc > 1 }}", otherwise: "one request makes no batch"}
    --vae-patch-parallel-size: {family: layout, values: ["{{ gpus }}"], when: "{{ gpus > 1 }}", otherwise: "there is one GPU"}
    --cache-backend: {family: cache, values: [cache_dit, tea_cache], lossy: true}
