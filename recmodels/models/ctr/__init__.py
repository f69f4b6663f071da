"""Click-through rate models, which learn interactions between user and item attributes."""
