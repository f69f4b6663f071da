"""One HTML page on a dataset, a model or a benchmark."""
