"""Finding and removing what a data directory holds of some users."""
