"""Baselines that do not personalise the ranking."""
