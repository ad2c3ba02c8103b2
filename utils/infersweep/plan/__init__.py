"""From configs, the changelog and labels to jobs. Internal."""
