# Each label with the machines that carry it. A machine named <fleet>_<index> launches by runners/<fleet>.yaml.
labels:
  h100: [h100-lab_0]
  cluster:h100-lab: [h100-lab_0]
  local: [local_0]
  cpu: [local_0]
