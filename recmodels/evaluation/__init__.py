"""Metrics, and the evaluation of a fitted recommender on held-out rows."""
