"""Plots, overlays and HTML reports."""
