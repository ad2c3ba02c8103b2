# What `infersweep demo --tune` runs. The command adds the paths of the model that it installed.
name: smollm2
engine: {framework: llamacpp, image: none}
model: {model_class: smollm2, precision: int8}
hardware: {gpu_type: cpu}
workload: {isl: 8, osl: 16, conc: 32, range_ratio: 1}
slo: {p99_e2el_ms: 60000, error_rate: 0}
objective: {metric: output_tput_per_gpu, min_improvement_pct: 5}
budget: {trials: 24, max_hours: 0.085}
search:
  # To end in five minutes on two shared cores. The standard is 30 s, five waves after one of warm-up, and 5%.
  window_s: 3
  min_waves: 1
  warmup_waves: 0
  max_cv_pct: 35
