"""Cells and marker scores of immunostained cores, with no training."""
