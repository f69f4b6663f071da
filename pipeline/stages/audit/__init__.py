"""The audit stage checks a dataset for leakage and damage, using only its own files and manifest."""
