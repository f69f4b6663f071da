"""The read stage turns any source into the same set of tables."""
