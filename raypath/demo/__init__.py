"""Generated slides with known truth."""
