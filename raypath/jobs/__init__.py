"""One module per command. Each reads top to bottom as its pipeline."""
