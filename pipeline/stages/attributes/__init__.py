"""The attributes stage writes the user and item tables, and their attributes."""
