labels:
  h100:
  - local_0
