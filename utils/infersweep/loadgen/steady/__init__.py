"""The steady method: measure a window of a load that is already mixed, and stop when it is known well enough."""
