"""Networks and the model bundle."""
