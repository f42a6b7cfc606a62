"""Tissue microarrays: find the cores, fit the grid, match the map."""
