"""Shapes and label masks, in and out."""
