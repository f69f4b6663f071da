"""The networks on tag embeddings, and the baselines of their paper that read tags or a graph."""
