"""Checks on a finished dataset, from its own files and manifest."""
