"""From engine data and recipes to a launch. Internal."""
