"""What ties the search to a real engine: its flags, its trials, and what they show."""
