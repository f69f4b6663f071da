"""A fitted recommender with its id maps, which scores and recommends by the source's own ids."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cosine_similarity

from recmodels.data.dataset_folder import ITEMS
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.data.tables import read_table
from recmodels.errors import ModelError
from recmodels.models.history_based import score_pairs_from_histories
from recmodels.progress import log
from recmodels.recommender import Recommender
from recmodels.serving.bestsellers import bestseller_scores, has_sales
from recmodels.serving.explanation import REASON_TYPE, find_reasons
from recmodels.serving.filters import NO_FILTER, ItemFilter
from recmodels.serving.new_items import extend_features, takes_new_items
from recmodels.serving.new_users import ItemOrder
from recmodels.serving.ranking import (
    Ranking,
    Scores,
    blocks_to_rank,
    predict_pairs,
    score_blocks,
    to_predictions,
    top_k,
)
from recmodels.serving.users import NO_USERS, IdIndex, Users, later_users, stored_users

ROWS_PER_GROUP = 1 << 16
REMEMBERED_FILTERS = 16
# Any number of sales times this is still 0 in float32, in which scores are shown.
TIE_BREAK_SCALE = 1e-100
# Where bestsellers are asked for, lists have this column, with one of the two values.
SOURCE, FROM_MODEL, FROM_BESTSELLERS = "source", "model", "bestsellers"

# The positions of a block of users, and their lists.
RankedBlock = tuple[Tensor, Ranking]


class ServingModel:
    """A recommender that is ready to answer requests. No request changes it, so threads may share it.

    A method's `bestsellers` says whether a user whom the model cannot score gets the recent bestsellers. Every list
    then has the column SOURCE.

    Args:
        recommender: The fitted model.
        tables: The folder with its users, items and seen pairs, which is its model folder or its dataset.

    Attributes:
        items: The table of the items that it can list.
        events: The folder that its users and their events come from.
    """

    def __init__(self, recommender: Recommender, tables: Path) -> None:
        self.recommender, self.events, self._tables = recommender, tables, tables
        self._set_items(read_table(tables / ITEMS))
        self._users = self._fitted_users = stored_users(recommender, tables)
        # Those users of a later dataset whom the model cannot score.
        self._unscored_users = NO_USERS

    @property
    def users(self) -> pa.Table:
        """The `user_id` of each user whom the model can score."""
        return pa.table({"user_id": self._users.index.ids})

    @property
    def seen(self) -> Histories:
        """The items that each user's list leaves out."""
        return self._users.seen()

    @property
    def histories(self) -> Histories:
        """What the model is given of each user."""
        return self._users.histories()

    def with_new_items(self, tables: Mapping[str, pa.Table]) -> Self:
        """Return a model that also has new items, given the tables that `extend_features` takes."""
        extended = self._copy()
        extended.recommender = self.recommender.with_new_items(extend_features(self.recommender, tables))
        extended._set_items(tables[ITEMS])
        # A later dataset may have events with the new items.
        return extended if self.events == self._tables else extended.with_events_of(self.events)

    def with_events_of(self, dataset: Path) -> Self:
        """Return a model that serves the users, histories and bestsellers of a later dataset. Nothing is refitted."""
        updated = self._copy()
        updated.events = dataset
        updated._users, updated._unscored_users = later_users(
            self.recommender, dataset, self._fitted_users.index, self._item_index
        )
        return updated

    def indexes(self, side: str, ids: Iterable[object]) -> Tensor:
        """Return the positions of ids, where `side` is "user" or "item". An unknown id is an error."""
        ids = list(ids)
        found = (self._users.index if side == "user" else self._item_index).find(ids)
        if (found < 0).any():
            raise self._unknown_id_error(side, str(ids[int(found.argmin())]))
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
        if self._users is not self._fitted_users:
            users = self.histories.users[users]
        return predict_pairs(self.recommender, users, items)

    def recommend(
        self, user_id: object, top: int, allowed: ItemFilter, explain: bool = False, bestsellers: bool = False
    ) -> pa.Table:
        """Return the best items for a user, and if `explain` their `reasons`."""
        user, allowed = self._users.index.find([user_id]), self._resolve(allowed)
        if int(user) >= 0:
            [(_, ranking)] = self._rank(user, top, allowed)
            return self._to_list(ranking, self.histories.select(user) if explain else None, bestsellers)
        if not bestsellers:
            raise self._unknown_id_error("user", str(user_id), offers_bestsellers=True)
        return self._bestseller_list(self._unscored_users.pick([str(user_id)]).seen(), top, allowed, explain)

    def recommend_many(self, user_ids: Iterable[object], top: int, allowed: ItemFilter, bestsellers: bool) -> pa.Table:
        """Return the lists of some users in the order given, each user's once, with a column `user_id`."""
        ids = list(dict.fromkeys(map(str, user_ids)))
        positions = self._users.index.find(ids)
        others = [one for one, position in zip(ids, positions.tolist(), strict=True) if position < 0]
        if others and not bestsellers:
            raise self._unknown_id_error("user", others[0], offers_bestsellers=True)
        unscored = self._unscored_users.pick(others)
        rows = pa.concat_tables(self._all_lists(positions[positions >= 0], unscored, top, allowed, bestsellers))
        if not others:
            return rows
        return rows.take(
            IdIndex(pa.chunked_array([ids])).find(rows["user_id"].to_pylist()).argsort(stable=True).numpy()
        )

    def recommend_for_history(
        self, item_ids: Sequence[object], top: int, allowed: ItemFilter, explain: bool, bestsellers: bool
    ) -> pa.Table:
        """Return the best items for someone of whom only these items are known, oldest first."""
        can_score, allowed = self.recommender.scores_unknown_users, self._resolve(allowed)
        if not (can_score or bestsellers):
            raise ModelError(
                "This model scores only the users that it was trained on, so it cannot take a history.\n"
                "Train one that can, such as hybrid or item-knn with task=ranking or task=next-item."
            )
        history = _history_of(self._known_items(item_ids, "the history", is_required=not bestsellers))
        if not (can_score and len(history.items)):
            return self._bestseller_list(history, top, allowed, explain)
        ranking = self._top_k_of_model(self._score_history(history), top, history, allowed)
        return self._to_list(ranking, history if explain else None, bestsellers)

    def recommend_for_new_user(
        self, similar_users: Tensor, top: int, allowed: ItemFilter, order: ItemOrder | None = None
    ) -> pa.Table:
        """Give each item the mean score of similar users of the model's own dataset, and rank by that or by `order`."""
        blocks = score_blocks(self.recommender, self._fitted_users.histories(), similar_users, "recommending")
        total = torch.stack([scores.double().sum(dim=0) for _, scores in blocks]).sum(dim=0, keepdim=True)
        scores, allowed = total / len(similar_users), self._resolve(allowed)
        if order:
            items = order.top_items(top, allowed.matching, allowed.caps)
        else:
            items = _top_k(scores, top, None, allowed).item
        return self._to_table(torch.arange(len(items)), items, scores[0, items], None)

    def similar_items(self, item: int, top: int) -> tuple[pa.Table, str] | None:
        """Return the items that the model finds most like one, and how. It is None if the model cannot tell."""
        vectors = self._item_vectors
        if vectors is not None and vectors[item].any():
            scores, basis = cosine_similarity(vectors, vectors[item]), "the model's item vectors"
            candidates = vectors.any(dim=1)
        elif self.recommender.uses_histories and self.recommender.scores_unknown_users:
            scores = self._score_history(_history_of(torch.tensor([item])))[0]
            basis = "the model's scores after this item"
            candidates = torch.ones_like(scores, dtype=torch.bool)
        else:
            return None
        candidates[item] = False
        # A model that has learned nothing of the item scores all others alike.
        if len(scores[candidates].unique()) < 2:
            return None
        ranking = top_k(scores[None], top, candidates=candidates)
        return self.items.take(ranking.item.numpy()).append_column("score", pa.array(ranking.score.numpy())), basis

    def write_all(self, path: Path, top: int, allowed: ItemFilter = NO_FILTER, bestsellers: bool = False) -> int:
        """Write every user's list to a Parquet file, and return the number of rows."""
        unscored = self._unscored_users
        if len(unscored) and not bestsellers:
            log.warning(
                "%s users get no list, such as %r, because %s. --bestsellers would give them one.",
                *(f"{len(unscored):,}", unscored.index.ids[0].as_py(), self._why_unscored),
            )
            unscored = NO_USERS
        tables = self._all_lists(torch.arange(len(self._users)), unscored, top, allowed, bestsellers)
        written = 0
        with pq.ParquetWriter(path, next(tables).schema, compression="zstd") as writer:
            for table in tables:
                writer.write_table(table)
                written += len(table)
        return written

    def _all_lists(
        self, users: Tensor, unscored: Users, top: int, allowed: ItemFilter, bestsellers: bool
    ) -> Iterator[pa.Table]:
        """Yield an empty table, then the lists of the users in these positions, then the bestsellers of others."""

        def to_table(owners: Users, columns: Sequence[Tensor], source: str | None) -> pa.Table:
            ids = owners.index.ids.take(columns[0].numpy()).cast(pa.string())
            return self._to_table(columns[1], columns[2], columns[3], source).add_column(0, "user_id", ids)

        allowed, source = self._resolve(allowed), FROM_MODEL if bestsellers else None
        yield to_table(self._users, [torch.arange(0)] * 4, source)
        for columns in _row_groups(self._rank(users, top, allowed)):
            yield to_table(self._users, columns, source)
        for columns in _row_groups(self._rank_bestsellers(unscored.seen(), top, allowed)):
            yield to_table(unscored, columns, FROM_BESTSELLERS)

    def _rank(self, users: Tensor, top: int, allowed: ItemFilter) -> Iterator[RankedBlock]:
        for block, scores in blocks_to_rank(self.recommender, self.histories, users, "recommending"):
            yield block, self._top_k_of_model(scores, top, self.seen.select(block), allowed)

    def _top_k_of_model(self, scores: Scores, top: int, seen: Histories, allowed: ItemFilter) -> Ranking:
        """Rank a model's scores. Where neighbours run out and the rest score exactly 0, bestsellers come first."""
        ranking = _top_k(scores, top, seen, allowed)
        has_zeros = self.recommender.task.has_only_positives and bool((ranking.score == 0).any())
        if not (has_zeros and isinstance(scores, Tensor) and has_sales(self.events)):
            return ranking
        tie_breaks = TIE_BREAK_SCALE * self._bestseller_scores.to(scores.device)
        return _top_k(scores.double().where(scores != 0, tie_breaks), top, seen, allowed)

    def _rank_bestsellers(self, seen: Histories, top: int, allowed: ItemFilter) -> Iterator[RankedBlock]:
        if len(seen):
            for block in torch.arange(len(seen)).split(self.recommender.task.users_per_block(len(self.items))):
                yield block, _top_k(self._bestseller_scores.expand(len(block), -1), top, seen.select(block), allowed)

    def _score_history(self, history: Histories) -> Tensor:
        """Return the (1, items) scores of one history."""
        [(_, scores)] = score_blocks(self.recommender, history, torch.tensor([0]), "recommending")
        return scores

    def _resolve(self, allowed: ItemFilter) -> ItemFilter:
        """Return the same filter with its ids turned into `matching`, and with `include_seen` decided."""
        matching = allowed.matching
        if allowed.exclude:
            kept = ~self._mask_of_ids(tuple(allowed.exclude), "--exclude", False)
            matching = kept if matching is None else matching & kept
        if allowed.only is not None:
            kept = self._mask_of_ids(tuple(allowed.only), "--only", True)
            matching = kept if matching is None else matching & kept
        include_seen = (
            self.recommender.features.allows_repeats if allowed.include_seen is None else allowed.include_seen
        )
        return replace(allowed, only=None, exclude=None, include_seen=include_seen, matching=matching)

    @cached_property
    def _mask_of_ids(self) -> Callable[[tuple[object, ...], str, bool], Tensor]:
        """The mask of what `_known_items` finds. A service repeats a few long filters, so the latest are remembered."""
        return lru_cache(REMEMBERED_FILTERS)(lambda *arguments: self._mask_of(self._known_items(*arguments)))

    def _known_items(self, ids: Sequence[object], origin: str, is_required: bool) -> Tensor:
        """Return the indexes of the ids that the model has, in order, and warn of the others."""
        found = self._item_index.find(ids)
        known = found if len(found) and found.min() >= 0 else found[found >= 0]
        if is_required and not len(known):
            problem = f"has no item that the model knows: it has ids such as {str(ids[0])!r}" if ids else "has no items"
            raise ModelError(
                f"{origin.capitalize()} {problem}.\n"
                f"Give ids such as {self.items['item_id'][0].as_py()!r}. The recipe's filter may have dropped some."
            )
        if len(known) < len(ids):
            counts, example = f"{len(ids) - len(known):,} of the {len(ids):,}", str(ids[int(found.argmin())])
            log.warning(
                "The model does not know %s items in %s, such as %r. They are ignored.", counts, origin, example
            )
        return known

    def _unknown_id_error(self, side: str, unknown: str, offers_bestsellers: bool = False) -> ModelError:
        offer = " An unknown user can be given --bestsellers." if offers_bestsellers else ""
        if side == "user" and self._unscored_users.index.find([unknown]) >= 0:
            return ModelError(
                f"The user {unknown!r} cannot be scored, because {self._why_unscored}.\nTrain again.{offer}"
            )
        known = self._users.index.ids if side == "user" else self.items["item_id"]
        example = f"Its {side}s have ids such as {known[0].as_py()!r}, and the" if len(known) else "The"
        return ModelError(
            f"The model has no {side} {unknown!r}.\n{example} recipe's filter may have dropped some.{offer}"
        )

    @property
    def _why_unscored(self) -> str:
        if self.recommender.scores_unknown_users:
            return "the model knows none of their items"
        return "the model scores only the users that it was trained on"

    def _mask_of(self, items: Tensor) -> Tensor:
        return torch.zeros(len(self.items), dtype=torch.bool).index_fill_(0, items, True)

    def _to_list(self, ranking: Ranking, history_to_explain: Histories | None, has_source: bool) -> pa.Table:
        table = self._to_table(ranking.rank, ranking.item, ranking.score, FROM_MODEL if has_source else None)
        if history_to_explain is None:
            return table
        reasons = find_reasons(self.recommender, history_to_explain, ranking.item, self.items)
        return table.append_column("reasons", reasons)

    def _bestseller_list(self, seen: Histories, top: int, allowed: ItemFilter, explain: bool) -> pa.Table:
        [(_, ranking)] = self._rank_bestsellers(seen, top, allowed)
        table = self._to_table(ranking.rank, ranking.item, ranking.score, FROM_BESTSELLERS)
        return table.append_column("reasons", pa.array([[]] * len(table), pa.list_(REASON_TYPE))) if explain else table

    def _to_table(self, ranks: Tensor, items: Tensor, scores: Tensor, source: str | None) -> pa.Table:
        shown = scores.floor().numpy() if source == FROM_BESTSELLERS else to_predictions(self.recommender, scores)
        rows = self._ids_and_titles.take(items.numpy())
        columns = {
            "rank": (ranks.numpy() + 1).astype(np.int32),
            "item_id": rows["item_id"],
            "title": rows["title"],
            "score": shown.astype(np.float32),
        }
        return pa.table(columns | {SOURCE: pa.repeat(source, len(rows))} if source else columns)

    def _set_items(self, items: pa.Table) -> None:
        self.items, self._item_index = items, IdIndex(items["item_id"])
        schema = pa.schema({"item_id": pa.string(), "title": pa.string()})
        self._ids_and_titles = items.select(schema.names).cast(schema).combine_chunks()

    def _copy(self) -> Self:
        """Return a copy that has forgotten what depends on the items or the events."""
        copied = copy.copy(self)
        for name in ("_item_vectors", "_bestseller_scores", "_mask_of_ids"):
            vars(copied).pop(name, None)
        return copied

    @cached_property
    def _bestseller_scores(self) -> Tensor:
        return bestseller_scores(self.events, self.items["item_id"])

    @cached_property
    def _item_vectors(self) -> Tensor | None:
        """The (items, width) centred vectors that say what an item is like, with zeros for an item that has none."""
        if not (both := self.recommender.user_item_vectors(self._fitted_users.histories())):
            return None
        users, items = (torch.as_tensor(vectors).detach().cpu().float() for vectors in both)
        # A column that all users share holds the item's bias, which says only how popular it is.
        items = items[:, (users != users[0]).any(dim=0)]
        has_vector = items.any(dim=1)
        if not takes_new_items(self.recommender):
            # In a model of ids, an item without events still has its random initial vector.
            has_vector &= self._mask_of(self._fitted_users.seen().items.long())
        # What all items share, such as a column of ones for the users' biases, would bring every cosine near 1.
        return (items - items[has_vector].mean(dim=0)).where(has_vector[:, None], 0)


def _history_of(items: Tensor) -> Histories:
    """Return an unknown user's history of these items."""
    return Histories(torch.tensor([UNKNOWN_USER]), torch.tensor([0, len(items)]), items)


def _top_k(scores: Scores, top: int, seen: Histories | None, allowed: ItemFilter) -> Ranking:
    """Rank (users, items) scores under a filter that has been resolved."""
    return top_k(scores, top, None if allowed.include_seen else seen, candidates=allowed.matching, caps=allowed.caps)


def _row_groups(blocks: Iterable[RankedBlock]) -> Iterator[list[Tensor]]:
    """Yield the (rows,) users, ranks, items and scores of the blocks' lists. The next group overwrites them."""
    # Small tensors that outlived each block's large ones would fragment the heap, by gigabytes over many users.
    dtypes = (torch.int64, torch.int64, torch.int64, torch.float64)
    buffers, filled = [torch.empty(ROWS_PER_GROUP, dtype=dtype) for dtype in dtypes], 0
    for users, ranking in blocks:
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
