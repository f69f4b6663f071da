"""Ranking the catalogue, and recommending by the source's own ids."""
