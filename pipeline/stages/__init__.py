"""These stages turn raw data into a dataset. Each has a package, and plan.py puts them in order.

A package's stage.py declares its settings, inputs and version, and imports no heavy library, so that a cached run
stays fast. Its builder.py does the work. The imdb and embeddings packages have a builder module for each stage.
"""
