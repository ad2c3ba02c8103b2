# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# An example: a Slurm cluster of MI355X nodes with enroot and pyxis. Put in your own partition and paths.
kind: slurm
vendor: amd
hf-cache: /shared/hf_hub_cache
mounts: [/dev/kfd, /dev/dri]  # enroot brings in NVIDIA's devices by itself, but not AMD's
slurm:
  partition: mi355x
  gpus-per-node: 8
  srun-args: [--container-remap-root]
enroot:
  images: /shared/images
