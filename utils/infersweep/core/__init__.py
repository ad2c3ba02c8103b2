"""The nouns, errors, file reading and writing, and child processes. Internal."""
