"""A recommender of one's own, without gradients: item-based nearest neighbours.

From this folder:  recmill tune demo --model item_knn:ItemKnn --grid
For lists:         recmill train demo --model item_knn:ItemKnn --set task=ranking
"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

import recmill


class ItemKnnSettings(recmill.Settings):
    """Each field is set as train.NAME, and `recmill tune` searches those that have a Choice."""

    neighbours: Annotated[int, recmill.Bounds(1, 10_000), recmill.Choice([2, 20])] = 20


class ItemKnn(recmill.Recommender):
    """An item's score is the sum of its cosine similarities to the items that the user chose.

    The matrices are dense, so this suits a small catalogue.
    """

    tasks = ("labels", "ranking", "next-item")
    settings_class = ItemKnnSettings

    def fit(self, train: Any, valid: Any, context: Any) -> None:
        # A target is a label, or under the list tasks an event's weight, which is positive.
        positives = train.select(train.target > 0)
        self.chosen = np.zeros((self.features.n_users, self.features.n_items), np.float32)
        self.chosen[positives.user, positives.item] = 1
        columns = self.chosen / np.linalg.norm(self.chosen, axis=0).clip(min=1)
        self.similarity = columns.T @ columns
        np.fill_diagonal(self.similarity, 0)
        weakest = np.argsort(-self.similarity, axis=1)[:, self.settings.neighbours :]
        np.put_along_axis(self.similarity, weakest, 0, axis=1)

    def score_pairs(self, users: Any, items: Any) -> Any:
        evidence = (self.chosen[users.numpy()] * self.similarity[items.numpy()]).sum(axis=1)
        # Under the task `labels`, a score is a logit.
        return np.log(evidence + 0.1)

    def score_items(self, histories: Any) -> Any:
        # This reads no user index, so it also serves a visitor's session, and events that came after training.
        chosen = histories.to_dense(self.features.n_items).numpy()
        return np.log(chosen @ self.similarity.T + 0.1)

    def save(self, folder: Path) -> None:
        np.savez(folder / "knn.npz", chosen=self.chosen, similarity=self.similarity)

    def load(self, folder: Path, device: Any) -> None:
        with np.load(folder / "knn.npz") as arrays:
            self.chosen, self.similarity = arrays["chosen"], arrays["similarity"]
