# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# An example: boxes of eight MI300Xs with Docker and ROCm. Put in your own paths.
kind: docker
vendor: amd
hf-cache: /mnt/hf_hub_cache
min-free-gb: 100
