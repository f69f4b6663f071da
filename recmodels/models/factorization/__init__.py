"""Latent factor models, which learn from user and item ids alone."""
