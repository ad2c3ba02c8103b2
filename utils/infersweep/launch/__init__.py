"""Where a launch runs: a process, Docker, Slurm or a site's script. Internal."""
