"""Which rows a dataset has: filter, labels, split, negatives and oversampling."""
