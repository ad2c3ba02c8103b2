"""Judging a change that a recipe carries, such as a kernel laid over the engine's own."""
