"""Rows, run folders, history and comparison. Internal."""
