"""Tiles to a frozen encoder's features, which are stored once for every job that needs them."""
