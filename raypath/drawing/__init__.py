"""Colours, and overlays on slides."""
