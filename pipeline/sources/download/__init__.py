"""Download raw files, and refresh those that their publishers replace."""
