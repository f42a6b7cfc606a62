"""A diagnosis for each slide, from the features of its tiles."""
