"""The built-in models. Each has its settings beside it and one line in recmodels/registry.py."""
