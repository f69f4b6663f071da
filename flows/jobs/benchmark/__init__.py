"""Comparison tables: models by datasets by seeds or folds, each cell a cached run."""
