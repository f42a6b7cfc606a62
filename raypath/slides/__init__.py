"""Open slides, read them at an exact resolution, find their tissue and lay out tiles."""
