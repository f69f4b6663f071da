"""Fitting a recommender, and the training loop of the neural ones."""
