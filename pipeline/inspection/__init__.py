"""These functions read a finished dataset, compare it with another, and find similar tags, items and users."""
