# yaml-language-server: $schema=../utils/infersweep/core/schemas/fleet.schema.json
# An example: boxes of eight H100s with Docker and the NVIDIA Container Toolkit. Put in your own paths.
kind: docker
vendor: nvidia
hf-cache: /mnt/hf_hub_cache
min-free-gb: 100
