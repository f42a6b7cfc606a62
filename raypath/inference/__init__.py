"""Back ends, ensembles and decisions."""
