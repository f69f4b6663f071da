"""The recipe, the built-in recipes and the table schemas."""
