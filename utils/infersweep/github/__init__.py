"""The GitHub side: REST client, reuse and merge. Internal."""
