"""Functions that read a finished dataset: its tables, its differences from another, and similar tags and items."""
