"""GMCF's node matching, with the dataset's names for its attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from pipeline.config.schema import ATTRIBUTE_IDX, FIELD, ID_FIELD, ITEM_ID, ITEMS, USERS, VALUE, WEIGHT, Side
from pipeline.inspection.new_users import resolve_user_attributes
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact
from recmodels.models.gmcf.explanation import attribute_vectors, node_values
from recmodels.recommender import Recommender

PAIRS_SHOWN = 3
NODE_VALUE = "node"


class Explainer:
    """Explains GMCF's recommendations by the pairs of attributes whose vectors have the highest dot products."""

    def __init__(self, recommender: Recommender, dataset: Artifact) -> None:
        self._dataset, self._vectors = dataset, attribute_vectors(recommender)
        self._nodes = {side: self._attribute_nodes(recommender, side) for side in (USERS, ITEMS)}

    def known_user(self, user_id: str) -> pl.DataFrame:
        """Return the attribute nodes of a user of the dataset."""
        return self._nodes[USERS].filter(pl.col(USERS.id) == user_id)

    def new_user(self, given: Sequence[tuple[str, str]]) -> pl.DataFrame:
        """Return the attribute nodes of a user with these fields and values."""
        largest_weights = (
            self._nodes[USERS].group_by(FIELD, VALUE, ATTRIBUTE_IDX).agg(largest=pl.col(WEIGHT).abs().max())
        )
        schema = {FIELD: pl.String, VALUE: pl.String, WEIGHT: pl.Float64}
        nodes = pl.DataFrame(resolve_user_attributes(self._dataset, given), schema, orient="row").join(
            largest_weights, on=[FIELD, VALUE]
        )
        return nodes.with_columns((pl.col(WEIGHT) / pl.col("largest")).fill_nan(0).alias(NODE_VALUE))

    def with_matches(self, items: pl.DataFrame, user: pl.DataFrame) -> pl.DataFrame:
        """Add the column `matches` to a list of items, for the user with these nodes."""
        dtype = pl.List(pl.Struct({"user": pl.String, "item": pl.String, "match": pl.Float64}))
        return items.with_columns(pl.Series("matches", [self._matches(user, item) for item in items[ITEM_ID]], dtype))

    def _matches(self, user: pl.DataFrame, item_id: str) -> list[dict[str, Any]]:
        """Return the pairs of the user's and the item's attributes that match most, if they match at all."""
        item = self._nodes[ITEMS].filter(pl.col(ITEMS.id) == item_id)
        user_vectors, item_vectors = (
            self._vectors[nodes[ATTRIBUTE_IDX]] * nodes[NODE_VALUE].to_numpy()[:, None] for nodes in (user, item)
        )
        products = user_vectors @ item_vectors.T
        best = zip(*np.unravel_index(np.argsort(-products, axis=None)[:PAIRS_SHOWN], products.shape), strict=True)
        return [
            {
                "user": _label(user, int(row), USERS),
                "item": _label(item, int(column), ITEMS),
                "match": float(products[row, column]),
            }
            for row, column in best
            if products[row, column] > 0
        ]

    def vectors_by_field(self, side: Side) -> dict[str, tuple[list[str], Any]]:
        """Return each field's values in the dataset's order, with their (values, dimension) vectors."""
        distinct = self._nodes[side].unique(ATTRIBUTE_IDX).sort(ATTRIBUTE_IDX).filter(pl.col(FIELD) != ID_FIELD)
        return {
            str(field): (rows[VALUE].to_list(), self._vectors[rows[ATTRIBUTE_IDX]])
            for (field,), rows in distinct.group_by(FIELD, maintain_order=True)
        }

    def _attribute_nodes(self, recommender: Recommender, side: Side) -> pl.DataFrame:
        pairs = read_table(self._dataset, side.attributes.file)
        ids = read_table(self._dataset, side.table.file)[side.id].gather(pairs[side.idx])
        nodes = pairs.with_columns(ids, pl.Series(NODE_VALUE, node_values(recommender, side.name)))
        return nodes.filter(pl.Series(np.abs(self._vectors).sum(axis=1)[pairs[ATTRIBUTE_IDX]] > 0))


def _label(nodes: pl.DataFrame, row: int, side: Side) -> str:
    field, value = nodes[FIELD][row], nodes[VALUE][row]
    return f"this {side.name}" if field == ID_FIELD else f"{field}={value or format(nodes[WEIGHT][row], 'g')}"
