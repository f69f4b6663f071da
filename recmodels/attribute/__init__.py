"""Models on user and item attributes."""
