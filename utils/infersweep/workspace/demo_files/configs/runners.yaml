labels:
  cpu: [local_0]
