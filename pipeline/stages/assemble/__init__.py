"""The dataset and embeddings stages collect the finished tables in one folder."""
