"""The filter stage drops users, items and rows, and may turn ratings into positives."""
