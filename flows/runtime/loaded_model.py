"""A loaded model with its dataset and any added items, for the requests that need both packages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
import torch

from pipeline.config.schema import ITEM_ID, ITEM_IDX, TITLE
from pipeline.errors import RecmillError
from pipeline.inspection.tables import find_item
from pipeline.progress import log
from pipeline.store.artifact import Artifact
from recmodels.data.dataset import side_tables
from recmodels.serving.filters import ItemFilter
from recmodels.serving.model import ServingModel
from recmodels.serving.new_items import items_without_features, takes_new_items
from recmodels.serving.new_users import ItemOrder

if TYPE_CHECKING:
    from pipeline.inspection.catalogue import Catalogue
    from pipeline.inspection.new_users import NewUsers


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """This is all that answers a request. Adding items makes another one, so a request never sees half of a change.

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

    @cached_property
    def catalogue(self) -> "Catalogue":
        """The model's dataset, with the added items."""
        from pipeline.inspection.catalogue import Catalogue

        return self._extended or Catalogue(self.find_dataset(), self.device, self.text_model)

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
        return replace(self, serving=serving, _fitted=fitted, _extended=catalogue)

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

    @cached_property
    def _new_users(self) -> "NewUsers":
        from pipeline.inspection.new_users import NewUsers

        return NewUsers(self.catalogue)
