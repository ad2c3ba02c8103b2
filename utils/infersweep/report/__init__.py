"""Tables, pages and summaries. Internal."""
