"""This package defines the recipe, the built-in recipes and the table schemas."""
