"""Scaffolding and checking a sweep repository, and the demo's set-up. Internal."""
