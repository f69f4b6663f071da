"""A fitted recommender with its id maps, which scores and recommends by the source's own ids."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cosine_similarity

from recmodels.data.dataset_folder import ITEMS, SEEN, USERS
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.data.model_folder import HISTORIES
from recmodels.data.serialization import read_histories
from recmodels.data.tables import index_in, read_table
from recmodels.errors import ModelError
from recmodels.models.history_based import score_pairs_from_histories
from recmodels.progress import log
from recmodels.recommender import Recommender
from recmodels.serving.explanation import find_reasons
from recmodels.serving.filters import UNSEEN_ITEMS, ItemFilter
from recmodels.serving.new_items import extend_features, takes_new_items
from recmodels.serving.new_users import ItemOrder
from recmodels.serving.ranking import Ranking, predict_pairs, score_blocks, to_predictions, top_k

ROWS_PER_GROUP = 1 << 16
LIST_SCHEMA = pa.schema({"rank": pa.int32(), "item_id": pa.string(), "title": pa.string(), "score": pa.float32()})
ALL_LISTS_SCHEMA = LIST_SCHEMA.insert(0, pa.field("user_id", pa.string()))


class ServingModel:
    """A recommender that is ready to answer requests.

    Args:
        recommender: The fitted model.
        tables: The folder with its users, items and seen pairs, which is its model folder or its dataset.
    """

    def __init__(self, recommender: Recommender, tables: Path) -> None:
        self.recommender, self._tables = recommender, tables
        self.users, self.items = read_table(tables / USERS), read_table(tables / ITEMS)

    def with_new_items(self, tables: Mapping[str, pa.Table]) -> Self:
        """Return a model that also has new items, given the tables that `extend_features` takes."""
        extended = copy.copy(self)
        extended.recommender = self.recommender.with_new_items(extend_features(self.recommender, tables))
        extended.items = tables[ITEMS]
        vars(extended).pop("_item_vectors", None)
        return extended

    def indexes(self, side: str, ids: Iterable[object]) -> Tensor:
        """Return the indexes of ids, where `side` is "user" or "item". An unknown id is an error."""
        texts = [str(one) for one in ids]
        known = self.users["user_id"] if side == "user" else self.items["item_id"]
        found = index_in(pa.chunked_array([texts], pa.string()), known)
        if (found < 0).any():
            raise ModelError(
                f"The model has no {side} {texts[int(found.argmin())]!r}.\nIts {side}s have ids such as "
                f"{known[0].as_py()!r}, and the recipe's filter may have dropped some."
            )
        return found

    def predict(self, user_ids: Iterable[object], item_ids: Iterable[object]) -> NDArray[np.float64]:
        """Return the probability, rating or score of each pair."""
        users, items = self.indexes("user", user_ids), self.indexes("item", item_ids)
        if len(users) != len(items):
            raise ModelError(f"There are {len(users)} users and {len(items)} items.\nGive one of each for every pair.")
        if not len(users):
            return np.zeros(0)
        if self.recommender.uses_histories and self.recommender.scores_unknown_users:
            # `score_pairs` knows only the rows that the model was fitted on, and the lists use all of a user's.
            scores = score_pairs_from_histories(self.recommender, self.histories, users, items)
            return to_predictions(self.recommender, scores)
        return predict_pairs(self.recommender, users, items)

    def recommend(
        self, user_id: object, top: int, allowed: ItemFilter = UNSEEN_ITEMS, explain: bool = False
    ) -> pa.Table:
        """Return the best items for a known user, and if `explain` their `reasons`."""
        [(user, ranking)] = self._rank(self.indexes("user", [user_id]), top, allowed)
        return self._to_list(ranking, self.histories.select(user), explain)

    def recommend_for_history(
        self, item_ids: Sequence[object], top: int, allowed: ItemFilter, explain: bool = False
    ) -> pa.Table:
        """Return the best items for someone of whom only these items are known, oldest first."""
        if not self.recommender.scores_unknown_users:
            raise ModelError(
                "This model scores only the users that it was trained on, so it cannot take a history.\n"
                "Train one that can, such as hybrid or item-knn with task=ranking or task=next-item."
            )
        items = self._known_items([str(one) for one in item_ids], "the history", is_required=True)
        history, scores = self._score_history(items)
        ranking = top_k(scores, top, None if allowed.include_seen else history, candidates=self._candidates(allowed))
        return self._to_list(ranking, history, explain)

    def recommend_for_new_user(
        self, similar_users: Tensor, top: int, allowed: ItemFilter, order: ItemOrder | None = None
    ) -> pa.Table:
        """Give each item the mean score of similar known users, and rank by that unless an order is given."""
        blocks = score_blocks(self.recommender, self.histories, similar_users, "recommending")
        total = torch.stack([scores.double().sum(dim=0) for _, scores in blocks]).sum(dim=0, keepdim=True)
        scores, candidates = total / len(similar_users), self._candidates(allowed)
        items = order.top_items(top, candidates) if order else top_k(scores, top, candidates=candidates).item
        return self._to_table(torch.arange(len(items)), items, scores[0, items])

    def similar_items(self, item: int, top: int) -> tuple[pa.Table, str] | None:
        """Return the items that the model finds most like one, and how. It is None if the model cannot tell."""
        vectors = self._item_vectors
        if vectors is not None and vectors[item].any():
            scores, basis = cosine_similarity(vectors, vectors[item]), "the model's item vectors"
            candidates = vectors.any(dim=1)
        elif self.recommender.uses_histories and self.recommender.scores_unknown_users:
            scores, basis = self._score_history(torch.tensor([item]))[1][0], "the model's scores after this item"
            candidates = torch.ones_like(scores, dtype=torch.bool)
        else:
            return None
        candidates[item] = False
        # A model that has learned nothing of the item scores all others alike.
        if len(scores[candidates].unique()) < 2:
            return None
        ranking = top_k(scores[None], top, candidates=candidates)
        return self.items.take(ranking.item.numpy()).append_column("score", pa.array(ranking.score.numpy())), basis

    def write_all(self, path: Path, top: int, allowed: ItemFilter = UNSEEN_ITEMS) -> int:
        """Write every user's list to a Parquet file, and return the number of rows."""
        written = 0
        with pq.ParquetWriter(path, ALL_LISTS_SCHEMA, compression="zstd") as writer:
            for users, ranks, items, scores in self._row_groups(top, allowed):
                ids = self.users["user_id"].take(users.numpy()).cast(pa.string())
                writer.write_table(self._to_table(ranks, items, scores).add_column(0, "user_id", ids))
                written += len(ids)
        return written

    def _row_groups(self, top: int, allowed: ItemFilter) -> Iterator[list[Tensor]]:
        """Yield the (rows,) users, ranks, items and scores of everyone's lists. The next group overwrites them."""
        # Small tensors that outlived each block's large ones would fragment the heap, by gigabytes over many users.
        dtypes = (torch.int64, torch.int64, torch.int64, torch.float64)
        buffers, filled = [torch.empty(ROWS_PER_GROUP, dtype=dtype) for dtype in dtypes], 0
        for users, ranking in self._rank(torch.arange(len(self.users)), top, allowed):
            columns, count = [users[ranking.row], ranking.rank, ranking.item, ranking.score], len(ranking.row)
            if filled and filled + count > ROWS_PER_GROUP:
                yield [buffer[:filled] for buffer in buffers]
                filled = 0
            if count > ROWS_PER_GROUP:
                yield columns
                continue
            for buffer, column in zip(buffers, columns, strict=True):
                buffer[filled : filled + count] = column
            filled += count
        if filled:
            yield [buffer[:filled] for buffer in buffers]

    def _rank(self, users: Tensor, top: int, allowed: ItemFilter) -> Iterator[tuple[Tensor, Ranking]]:
        """Yield the users in blocks, each with its users' top items."""
        candidates = self._candidates(allowed)
        for block, scores in score_blocks(self.recommender, self.histories, users, "recommending"):
            yield (
                block,
                top_k(scores, top, None if allowed.include_seen else self.seen.select(block), candidates=candidates),
            )

    def _score_history(self, items: Tensor) -> tuple[Histories, Tensor]:
        """Return an unknown user's history of these items, and its (1, items) scores."""
        history = Histories(torch.tensor([UNKNOWN_USER]), torch.tensor([0, len(items)]), items)
        [(_, scores)] = score_blocks(self.recommender, history, torch.tensor([0]), "recommending")
        return history, scores

    def _candidates(self, allowed: ItemFilter) -> Tensor | None:
        """Return an (items,) mask of what a filter lets through, or None if it names no items."""
        if allowed.only is None and not allowed.exclude:
            return None
        candidates = ~self._mask_of(self._known_items(allowed.exclude or (), "--exclude", is_required=False))
        if allowed.only is not None:
            candidates &= self._mask_of(self._known_items(allowed.only, "--only", is_required=True))
        return candidates

    def _known_items(self, ids: Sequence[str], origin: str, is_required: bool) -> Tensor:
        """Return the indexes of the ids that the model has, in order, and warn of the others."""
        found = index_in(pa.chunked_array([list(ids)], pa.string()), self.items["item_id"])
        known = found[found >= 0]
        if is_required and not len(known):
            problem = f"has no item that the model knows: it has ids such as {ids[0]!r}" if ids else "has no items"
            raise ModelError(
                f"{origin.capitalize()} {problem}.\n"
                f"Give ids such as {self.items['item_id'][0].as_py()!r}. The recipe's filter may have dropped some."
            )
        if len(known) < len(ids):
            counts, example = f"{len(ids) - len(known):,} of the {len(ids):,}", ids[int(found.argmin())]
            log.warning(
                "The model does not know %s items in %s, such as %r. They are ignored.", counts, origin, example
            )
        return known

    def _mask_of(self, items: Tensor) -> Tensor:
        return torch.zeros(len(self.items), dtype=torch.bool).index_fill(0, items, True)

    def _to_list(self, ranking: Ranking, history: Histories, explain: bool) -> pa.Table:
        table = self._to_table(ranking.rank, ranking.item, ranking.score)
        if not explain:
            return table
        return table.append_column("reasons", find_reasons(self.recommender, history, ranking.item, self.items))

    def _to_table(self, ranks: Tensor, items: Tensor, scores: Tensor) -> pa.Table:
        rows = self.items.take(items.numpy())
        columns = [ranks.numpy() + 1, rows["item_id"], rows["title"], to_predictions(self.recommender, scores)]
        return pa.table(columns, LIST_SCHEMA.names).cast(LIST_SCHEMA)

    @cached_property
    def _item_vectors(self) -> Tensor | None:
        """The (items, width) centred vectors that say what an item is like, with zeros for an item that has none."""
        if not (both := self.recommender.user_item_vectors(self.histories)):
            return None
        users, items = (torch.as_tensor(vectors).detach().cpu().float() for vectors in both)
        # A column that all users share holds the item's bias, which says only how popular it is.
        items = items[:, (users != users[0]).any(dim=0)]
        has_vector = items.any(dim=1)
        if not takes_new_items(self.recommender):
            # In a model of ids, an item without events still has its random initial vector.
            has_vector &= self._mask_of(self.seen.items.long())
        # What all items share, such as a column of ones for the users' biases, would bring every cosine near 1.
        return (items - items[has_vector].mean(dim=0)).where(has_vector[:, None], 0)

    @cached_property
    def seen(self) -> Histories:
        """The items that each user's list leaves out."""
        return read_histories(self._tables / SEEN, len(self.users))

    @cached_property
    def histories(self) -> Histories:
        """What the model is given of each user."""
        # A model that reads only the users of the histories can be given any lists of items.
        return (
            read_histories(self._tables / HISTORIES, len(self.users)) if self.recommender.uses_histories else self.seen
        )
