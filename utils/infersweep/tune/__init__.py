"""The search for launch flags under SLOs. Internal."""
