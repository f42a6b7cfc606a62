"""Faults of a core that need no model to be seen: folds, blur, bubbles, pen and lost tissue."""
