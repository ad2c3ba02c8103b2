"""What changed between results, and how sure that is."""
