"""GMCF's node matching, with the dataset's names for its attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from pipeline.config.schema import ATTRIBUTE_IDX, FIELD, ID_FIELD, ITEMS, USERS, VALUE, WEIGHT, Side
from pipeline.inspection.similarity import resolve_user_attributes
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact
from recmodels.models.gmcf.explanation import attribute_vectors, node_values
from recmodels.models.neural import NeuralRecommender

PAIRS_SHOWN = 3
NODE = "node"


class Explainer:
    def __init__(self, model: NeuralRecommender, dataset: Artifact) -> None:
        self._dataset, self._vectors = dataset, attribute_vectors(model)
        self._nodes = {side: self._nodes_of(model, side) for side in (USERS, ITEMS)}

    def known_user(self, user_id: str) -> pl.DataFrame:
        return self._nodes[USERS].filter(pl.col(USERS.id) == user_id)

    def new_user(self, given: Sequence[tuple[str, str]]) -> pl.DataFrame:
        scales = self._nodes[USERS].group_by(FIELD, VALUE, ATTRIBUTE_IDX).agg(largest=pl.col(WEIGHT).abs().max())
        schema = {FIELD: pl.String, VALUE: pl.String, WEIGHT: pl.Float64}
        nodes = pl.DataFrame(resolve_user_attributes(self._dataset, given), schema, orient="row").join(
            scales, on=[FIELD, VALUE]
        )
        return nodes.with_columns((pl.col(WEIGHT) / pl.col("largest")).fill_nan(0).alias(NODE))

    def matches(self, user: pl.DataFrame, item_id: str) -> list[dict[str, Any]]:
        """The pairs of the user's and the item's attributes that match most, if they match at all."""
        item = self._nodes[ITEMS].filter(pl.col(ITEMS.id) == item_id)
        of_user, of_item = (
            self._vectors[nodes[ATTRIBUTE_IDX]] * nodes[NODE].to_numpy()[:, None] for nodes in (user, item)
        )
        grid = of_user @ of_item.T
        best = zip(*np.unravel_index(np.argsort(-grid, axis=None)[:PAIRS_SHOWN], grid.shape), strict=True)
        return [
            {
                "user": _label(user, int(row), USERS),
                "item": _label(item, int(column), ITEMS),
                "match": float(grid[row, column]),
            }
            for row, column in best
            if grid[row, column] > 0
        ]

    def values_of(self, side: Side) -> dict[str, tuple[list[str], Any]]:
        """By field: its values in the dataset's order, and their vectors."""
        distinct = self._nodes[side].unique(ATTRIBUTE_IDX).sort(ATTRIBUTE_IDX).filter(pl.col(FIELD) != ID_FIELD)
        return {
            str(field): (rows[VALUE].to_list(), self._vectors[rows[ATTRIBUTE_IDX]])
            for (field,), rows in distinct.group_by(FIELD, maintain_order=True)
        }

    def _nodes_of(self, model: NeuralRecommender, side: Side) -> pl.DataFrame:
        pairs = read_table(self._dataset, side.attributes.file)
        ids = read_table(self._dataset, side.table.file)[side.id].gather(pairs[side.idx])
        nodes = pairs.with_columns(ids, pl.Series(NODE, node_values(model, side.name)))
        return nodes.filter(pl.Series(np.abs(self._vectors).sum(axis=1)[pairs[ATTRIBUTE_IDX]] > 0))


def _label(nodes: pl.DataFrame, row: int, side: Side) -> str:
    field, value = nodes[FIELD][row], nodes[VALUE][row]
    return f"this {side.name}" if field == ID_FIELD else f"{field}={value or format(nodes[WEIGHT][row], 'g')}"
