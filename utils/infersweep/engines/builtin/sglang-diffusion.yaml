# SGLang's diffusion server, checked against the source of sglang 1.0.1.
command: [sglang, serve, --model-type, diffusion]
flags:
  --model-path: "{{ weights }}"
  --host: "{{ host }}"
  --port: "{{ port }}"
  --served-model-name: "{{ model }}"
  --strict-ports: true  # or it moves to another port without a word
  --scheduler-port: "@@SCHEDULER_PORT@@"
  --master-port: "@@MASTER_PORT@@"
  --output-path: ""  # or it keeps every image
aliases: {--dp: --dp-size, --data-parallel-size: --dp-size}
api-key: [--api-key]
dialect: {metrics-path: null}
version-command: [python3, -c, "import importlib.metadata as m; print(m.version('sglang'))"]
releases:
  images: ['(?:^|/)lmsysorg/sglang(?:-rocm)?:v(\d[\w.]*)']
  repository: sgl-project/sglang

settings:
  tp:
    requires:
      - {that: "{{ scenario == 'images' }}", otherwise: "it makes images; for tokens, the framework is sglang"}
    # Every size is stated, since it shares out by itself the GPUs that are left open.
    flags:
      --num-gpus: "{{ gpus }}"
      --tp-size: "{{ tp }}"
      --ulysses-degree: "{{ ulysses }}"
      --ring-degree: "{{ ring }}"
      --cfg-parallel-size: "{{ cfg }}"
      --sp-degree: null
      --dp-size: null
  pp: {flags: {--pp-size: "{{ pp }}"}}
  ulysses: {}
  ring: {}
  cfg: {}
  no-prefix-cache: {flags: {--disable-conditioning-cache: true}}

failures:
  gpu_out_of_memory:
    advice: raise `tp`, ask for fewer images a request, or set --dit-layerwise-offload or --text-encoder-cpu-offload

tuning:
  help: [sglang, serve, --model-type, diffusion, --help]
  families:
    layout: parallel|degree|num-gpus|[tp]p-size|hsdp|fsdp
    cache: cache
    memory: offload|residen|quantization|performance-mode
    scheduling: batching|async-output
    backend: backend
    kernels: compile|cuda-graph
  parameters:
    --enable-torch-compile: {family: kernels, conflicts: [--enable-breakable-cuda-graph]}
    --enable-breakable-cuda-graph: {family: kernels}
    --enable-attention-backend-autotune: {family: backend}
    --batching-max-size: {family: scheduling, values: ["{{ conc }}"], when: "{{ conc > 1 }}", otherwise: "one request makes no batch"}
    --async-output-save: {family: scheduling}
    --performance-mode: {family: memory, values: [speed]}
