"""Computational pathology on Ray."""
