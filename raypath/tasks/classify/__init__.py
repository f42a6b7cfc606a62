"""A label for each core."""
