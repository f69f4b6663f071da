"""The hybrid for the tasks `ranking` and `next-item`: candidates from cheap models, reranked by a network."""
