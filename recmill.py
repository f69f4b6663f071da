"""Raw recommender data to cached Parquet datasets with tag embeddings, and models trained on them."""

from flows.api import Prepared, RecmillError, StageResult, Trained, prepare, train

__all__ = ["Prepared", "RecmillError", "StageResult", "Trained", "prepare", "train"]
