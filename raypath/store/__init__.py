"""Tables, manifests, datasets and output folders."""
