"""The work on one slide: from its file to the rows of a dataset."""
