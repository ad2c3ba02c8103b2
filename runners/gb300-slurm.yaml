# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# An example: a Slurm cluster of GB300 NVL72 trays with enroot, pyxis and srt-slurm. Put in your own partition and paths.
kind: slurm
vendor: nvidia
hf-cache: /shared/hf_hub_cache
slurm:
  partition: gb300
  gpus-per-node: 4
  python: /shared/aarch64/infersweep/bin/python  # the trays are Arm, and the login node may not be
enroot:
  images: /shared/aarch64/images
  import-on: node
srt-slurm:
  POWER_SRT_SLURM_PIN: 6fc1bed01a0b82dae0088a105c03ce0cfb353443
  checkout: /shared/aarch64/srt-slurm
  model-paths:
    dsr1-fp4: /shared/models/DeepSeek-R1-0528-NVFP4-v2
  containers:
    dcgm-exporter: nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless
