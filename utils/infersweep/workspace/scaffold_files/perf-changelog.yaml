# Append an entry to ask for a sweep: infersweep changelog add --help
