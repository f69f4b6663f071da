"""A loaded model with its dataset and any added items, for the requests that need both packages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
import torch
from torch import Tensor

from flows.runtime.item_filters import ListOptions, item_ids
from flows.runtime.item_table import ItemTable, source_columns
from pipeline.config.schema import ITEM_ID, ITEM_IDX, TITLE
from pipeline.errors import RecmillError
from pipeline.inspection.tables import find_item
from pipeline.progress import log
from pipeline.sources.readers.item_columns import ItemColumns
from pipeline.store.artifact import Artifact
from recmodels.data.dataset import side_tables
from recmodels.data.dataset_folder import ITEM_COLUMNS, ITEMS
from recmodels.data.tables import read_table
from recmodels.serving.filters import ItemFilter
from recmodels.serving.model import ServingModel
from recmodels.serving.new_items import items_without_features, takes_new_items
from recmodels.serving.new_users import ItemOrder

if TYPE_CHECKING:
    from pipeline.inspection.catalogue import Catalogue
    from pipeline.inspection.new_users import NewUsers


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """This is all that answers a request. A change makes another one, so a request never sees half of it.

    Attributes:
        serving: The model, with any added items.
        find_dataset: Finds its dataset. It is called only when a request needs that.
        device: Where encoders run.
        text_model: The folder of the dataset's sentence encoder, if it has moved.
    """

    serving: ServingModel
    find_dataset: Callable[[], Artifact]
    device: str = "cpu"
    text_model: Path | None = None
    # After items were added, these are the model as it was fitted and the catalogue that has them.
    _fitted: ServingModel | None = None
    _extended: "Catalogue | None" = None
    # The columns of each batch of added items, in their order.
    _added: tuple[ItemColumns, ...] = ()
    # The current table of items, if one was given.
    _current: ItemColumns | None = None
    # An (items,) mask of the model's own items that a later dataset still has, if one was given.
    _is_in_catalogue: Tensor | None = None

    @cached_property
    def catalogue(self) -> "Catalogue":
        """The model's dataset, with the added items."""
        from pipeline.inspection.catalogue import Catalogue

        return self._extended or Catalogue(self.find_dataset(), self.device, self.text_model)

    def with_events_of(self, dataset: Path) -> Self:
        """Return a model that serves a later dataset's users, histories and items. It comes before any `with_items`."""
        own, later = self._ids, pl.Series(read_table(dataset / ITEMS)[ITEM_ID])
        new, is_kept = later.filter(~later.is_in(own.implode())), own.is_in(later.implode())
        if not is_kept.any():
            raise RecmillError(
                f"{dataset} has none of the model's items: it has ids such as {later[0]!r}, and not {own[0]!r}.\n"
                "Give a later dataset of the same source."
            )
        if len(new):
            log.warning(
                "The model was not trained on %s of the dataset's %s items, such as %r. Unless they are added as new "
                "items, they are not listed, and histories go without them.",
                *(f"{len(new):,}", f"{len(later):,}", new[0]),
            )
        serving = self.serving.with_events_of(dataset)
        return replace(self, serving=serving, _is_in_catalogue=torch.tensor(is_kept.to_numpy()))

    def with_current_items(self, path: Path) -> Self:
        """Return a model that lists only a table's items, and takes that table's columns in place of the source's."""
        current, ids = self._source_columns.read_another(path), self._ids
        given = current.table[ITEM_ID]
        lacking = ids.filter(~ids.is_in(given.implode()))
        if len(lacking) == len(ids):
            problem = f"has no item that the model knows: it has ids such as {given[0]!r}" if len(given) else "is empty"
            raise RecmillError(f"{path} {problem}.\nGive a table of the current items, with ids such as {ids[0]!r}.")
        if len(lacking):
            counts = f"{len(lacking):,} of the model's {len(ids):,}"
            log.warning("The current table lacks %s items, such as %r. They are not listed.", counts, lacking[0])
        return replace(self, _current=current)

    def item_filter(self, options: ListOptions) -> ItemFilter:
        """Return what the options allow of this model's items."""
        matching = self._is_available
        if options.where is not None:
            holds = self._item_table.matching(options.where)
            matching = holds if matching is None else holds & matching
        include_seen = bool(options.include_seen) if options.include_seen or options.exclude_seen else None
        caps = self._item_table.caps(options.max_per) if options.max_per else None
        return ItemFilter(item_ids(options.only), item_ids(options.exclude), include_seen, matching, caps)

    def with_items(self, path: Path) -> Self:
        """Return a model that also has the items of a table. This one is unchanged."""
        fitted = self._fitted or self.serving
        if not takes_new_items(fitted.recommender):
            # This raises the model's own error, before anything is read or encoded for it.
            fitted.recommender.with_new_items(fitted.recommender.features)
        catalogue = self.catalogue.with_items(path)
        if catalogue is self.catalogue:
            return self
        files = side_tables(fitted.recommender.settings, catalogue.dataset.manifest["files"])
        serving = fitted.with_new_items({file: catalogue.table(file).to_arrow() for file in files})
        new = catalogue.added[-1].items
        blank = new.filter(pl.col(ITEM_IDX).is_in(items_without_features(serving.recommender.features).tolist()))
        if blank.height == new.height:
            raise RecmillError(
                f"No new item in {path} has any text, attribute, tag or vector that the model reads.\n"
                "Give them the columns of the dataset's items, or train on a dataset with text.enabled=true."
            )
        if blank.height:
            counts, example = f"{blank.height:,} of the {new.height:,}", blank[ITEM_ID][0]
            log.warning("The model can read nothing of %s new items, such as %r. They score alike.", counts, example)
        columns = self._source_columns.read_another(path)
        rows = new.select(ITEM_ID).join(columns.table, on=ITEM_ID, how="left", maintain_order="left")
        added = (*self._added, replace(columns, table=rows))
        return replace(self, serving=serving, _fitted=fitted, _extended=catalogue, _added=added)

    def recommend_new_user(
        self, attributes: Sequence[tuple[str, str]], tags: Sequence[str], text: str, top: int, allowed: ItemFilter
    ) -> pl.DataFrame:
        """Return the list of someone who is described by (field, value) pairs, tags and text."""
        users, wanted = self._new_users.interpret(attributes, tags, text)
        log.info("The scores are the mean of those of the %d most similar users.", len(users))
        order = None
        if wanted:
            order = ItemOrder(torch.tensor(wanted.scores), torch.tensor(wanted.is_on_subject), wanted.stride)
        return pl.DataFrame(self.serving.recommend_for_new_user(torch.from_numpy(users), top, allowed, order))

    def similar(self, item: str | None, text: str, encoder: str | None, top: int) -> pl.DataFrame:
        """Return the item_id, title and score of the items nearest to an item or else a text, and `by` what."""
        from pipeline.inspection.similarity import COSINE, similar_items

        query = text if item is None else find_item(pl.DataFrame(self.serving.items), item)
        found = self.serving.similar_items(query, top) if isinstance(query, int) and not encoder else None
        if found:
            items, basis = pl.DataFrame(found[0]), found[1]
        else:
            items, basis = similar_items(self.catalogue, query, encoder, top)
            items = items.rename({COSINE: "score"})
        return items.select(ITEM_ID, TITLE, pl.col("score").cast(pl.Float32), by=pl.lit(basis))

    @property
    def _ids(self) -> pl.Series:
        return pl.Series(self.serving.items[ITEM_ID])

    @cached_property
    def _is_available(self) -> Tensor | None:
        """An (items,) mask of the items that the later dataset and the current table have, if either was given."""
        if self._current is None and self._is_in_catalogue is None:
            return None
        is_available = torch.ones(len(self.serving.items), dtype=torch.bool)
        if self._is_in_catalogue is not None:
            is_available[: len(self._is_in_catalogue)] = self._is_in_catalogue
        if self._current:
            is_available &= torch.tensor(self._ids.is_in(self._current.table[ITEM_ID].implode()).to_numpy())
        return is_available

    @cached_property
    def _source_columns(self) -> ItemColumns:
        return source_columns(self.serving.events, self._ids)

    @cached_property
    def _item_table(self) -> ItemTable:
        if not (self._current or (self.serving.events / ITEM_COLUMNS).exists()):
            log.warning(
                "%s has no %s, so only the items' ids and titles are known. Give a table of items with --items, or "
                "train again from the recipe.",
                *(self.serving.events, ITEM_COLUMNS),
            )
        items, current = (
            pl.DataFrame(self.serving.items).select(ITEM_ID, TITLE),
            [self._current] if self._current else [],
        )
        start = len((self._fitted or self.serving).items)
        sections = [(items[:start], [self._source_columns, *current])]
        for added in self._added:
            sections.append((items.slice(start, added.table.height), [self._source_columns, added, *current]))
            start += added.table.height
        return ItemTable(sections)

    @cached_property
    def _new_users(self) -> "NewUsers":
        from pipeline.inspection.new_users import NewUsers

        return NewUsers(self.catalogue)
