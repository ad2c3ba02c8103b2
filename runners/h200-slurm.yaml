# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# An example: a Slurm cluster of H200 nodes with enroot, pyxis and srt-slurm. Put in your own partition and paths.
kind: slurm
vendor: nvidia
hf-cache: /shared/hf_hub_cache
slurm:
  partition: h200
  gpus-per-node: 8
enroot:
  images: /shared/images
srt-slurm:
  POWER_SRT_SLURM_PIN: c88ef731636890ff6385a783e152c1790e15b194  # v1.0.68 of NVIDIA/srt-slurm
  checkout: /shared/srt-slurm
  model-paths:
    dsr1-fp8: /shared/models/DeepSeek-R1-0528
  containers:
    dcgm-exporter: nvcr.io/nvidia/k8s/dcgm-exporter:4.5.3-4.8.2-distroless
