# yaml-language-server: $schema=../utils/infersweep/core/schemas/runners.schema.json
# A config's `runner` is one of these labels. A node is named <fleet>_<n>, and runners/<fleet>.yaml says how it launches.
labels:
  cpu: [local_0]
  local: [local_0]
  h100: &h100 [h100-docker_0, h100-docker_1]
  h200: &h200 [h200-slurm_0, h200-slurm_1, h200-slurm_2, h200-slurm_3]
  gb200: &gb200 [gb200-slurm_0, gb200-slurm_1]
  gb300: &gb300 [gb300-slurm_0, gb300-slurm_1]
  mi300x: &mi300x [mi300x-docker_0, mi300x-docker_1]
  mi355x: &mi355x [mi355x-slurm_0, mi355x-slurm_1, mi355x-slurm_2, mi355x-slurm_3]
  # One label for each cluster. Agentic configs name these, since host memory and storage bear on their results.
  cluster:h100-docker: *h100
  cluster:h200-slurm: *h200
  cluster:gb200-slurm: *gb200
  cluster:gb300-slurm: *gb300
  cluster:mi300x-docker: *mi300x
  cluster:mi355x-slurm: *mi355x

# Of one node, for the memory budget of KV offloading. Put in the `available` figure of `free -m` on an idle node.
hardware:
  cluster:h200-slurm: {available-cpu-dram-mib: 1_900_000, gpus-per-node: 8}
  cluster:mi355x-slurm: {available-cpu-dram-mib: 2_800_000, gpus-per-node: 8}
