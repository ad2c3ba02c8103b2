"""Accuracy evaluations through lm-eval. Internal."""
