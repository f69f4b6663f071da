"""Models whose scores are a linear function of a history."""
