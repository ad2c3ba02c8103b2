labels:
  lab: [lab_0]
  cluster:lab: [lab_0]
  site: [site_0]
