"""The tags stage builds tag profiles from a single table of tags, for recmill embed."""
