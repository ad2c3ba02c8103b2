"""Energy in a row, and its audit."""
