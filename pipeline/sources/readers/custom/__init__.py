"""Read a user's own tables, whose columns are matched by name."""
