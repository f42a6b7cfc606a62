"""The work on one slide, from its file to rows."""
