"""Eval scores: their files, their rows and their gate."""
