"""The reader for a user's own tables."""
