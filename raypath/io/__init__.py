"""Files, buckets, their cache and lease, and tables."""
