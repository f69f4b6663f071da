"""Models on tag embeddings."""
