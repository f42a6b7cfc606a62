"""Regions on each slide."""
