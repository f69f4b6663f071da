"""Each module writes a dataset in another framework's format, with the same splits, negatives and vectors."""
