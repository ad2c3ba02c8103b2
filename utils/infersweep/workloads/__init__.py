"""How each workload is measured. Its spec is in `core/workloads.py`. Internal."""
