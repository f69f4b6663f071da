"""One reader for each family of datasets."""
