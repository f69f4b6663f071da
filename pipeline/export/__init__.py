"""A dataset in other frameworks' formats, with the same splits, negatives and vectors."""
