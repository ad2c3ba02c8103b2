"""The load generator. Internal."""
