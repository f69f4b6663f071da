"""Loading a model, and asking it for scores and recommendations."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flows.runtime.errors import public
from flows.runtime.item_filters import Items, item_ids
from flows.runtime.references import find_dataset_of, find_model
from flows.runtime.request import StrPath, check_device, data_directory
from flows.runtime.results import Metrics
from pipeline.config.schema import LABEL
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import Artifact
from recmodels.data.model_folder import METRICS, read_json
from recmodels.evaluation.notes import with_notes
from recmodels.serving.filters import ItemFilter

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray
    from torch import nn

    from flows.report.explanation import Explainer
    from recmodels.serving.model import ServingModel


class Recommending:
    """What a loaded model and the result of `fit` can both do. Ids are the source's own, as text or whole numbers."""

    __slots__ = ()
    _serving: "ServingModel"
    # The dataset is looked for only when a method needs it.
    _find_dataset: Callable[[], Artifact]

    @public
    def score(self, user_ids: Iterable[str | int], item_ids: Iterable[str | int]) -> "NDArray[np.float64]":
        """Return a probability, a rating or, for lists, a score for each pair. An unknown id is an error.

        Args:
            user_ids: The user of each pair.
            item_ids: The item of each pair.
        """
        return self._serving.predict(user_ids, item_ids)

    @public
    def recommend(
        self,
        user_id: str | int,
        *,
        top: int = 10,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
        explain: bool = False,
    ) -> "pl.DataFrame":
        """Return the rank, item_id, title and score of the best items that a user has not seen.

        Args:
            user_id: A user that the model knows.
            top: The length of the list.
            only: The only items that may be listed: a table with a column item_id, or a list of ids.
            exclude: Items that must not be listed, in the same form.
            include_seen: Whether the user's own items may be listed.
            explain: For gmcf, whether to add the column `matches`, with the attributes that match most.
        """
        import polars as pl

        allowed = ItemFilter(item_ids(only), item_ids(exclude), include_seen)
        items = pl.DataFrame(self._serving.recommend(user_id, top, allowed))
        if not explain:
            return items
        explainer = self._explainer()
        return explainer.with_matches(items, explainer.known_user(str(user_id)))

    @public
    def recommend_for_history(
        self,
        history: Sequence[str | int],
        *,
        top: int = 10,
        only: Items | None = None,
        exclude: Items | None = None,
        include_seen: bool = False,
    ) -> "pl.DataFrame":
        """Recommend to a visitor of whom only some items are known. The other arguments are those of `recommend`.

        Args:
            history: The ids of the items, oldest first. Those that the model does not know are skipped with a warning.
        """
        import polars as pl

        allowed = ItemFilter(item_ids(only), item_ids(exclude), include_seen)
        return pl.DataFrame(self._serving.recommend_for_history(history, top, allowed))

    @public
    def recommend_new_user(
        self,
        *,
        attributes: Mapping[str, Any] | None = None,
        tags: Sequence[str] = (),
        top: int = 10,
        only: Items | None = None,
        exclude: Items | None = None,
        explain: bool = False,
    ) -> "pl.DataFrame":
        """Recommend to someone whom the model has not seen, by the mean scores of the most similar known users.

        Args:
            attributes: The user's value, or list of values, for some of the dataset's fields.
            tags: Tags that describe what the user wants. Items with these tags come first.
            top: The length of the list.
            only: As in `recommend`.
            exclude: As in `recommend`.
            explain: As in `recommend`. It needs `attributes`.
        """
        import polars as pl
        import torch

        from pipeline.inspection.similarity import similar_users, tagged_items

        pairs = [
            (str(field), str(value))
            for field, values in (attributes or {}).items()
            for value in (values if isinstance(values, list | tuple) else [values])
        ]
        if not (pairs or tags) or (explain and not pairs):
            raise RecmillError(
                "A new user needs attributes or tags, and explain needs attributes.\nPass attributes= or tags=."
            )
        dataset, allowed = self._find_dataset(), ItemFilter(item_ids(only), item_ids(exclude))
        users, preferred = similar_users(dataset, pairs, tags), tagged_items(dataset, tags)
        log.info("The list comes from the scores of the %d most similar users.", len(users))
        items = pl.DataFrame(
            self._serving.recommend_for_new_user(torch.from_numpy(users), torch.from_numpy(preferred), top, allowed)
        )
        if not explain:
            return items
        explainer = self._explainer()
        return explainer.with_matches(items, explainer.new_user(pairs))

    def _explainer(self) -> "Explainer":
        from flows.report.explanation import Explainer

        return Explainer(self._serving.recommender, self._find_dataset())


class Model(Recommending):
    """A stored model, from `load_model`. It has its folder as `path`, its `name`, its `metrics` and their `notes`."""

    def __init__(self, path: Path, name: str, serving: "ServingModel", find_dataset: Callable[[], Artifact]) -> None:
        self.path, self.name = path, name
        recorded = read_json(path / METRICS)
        self.metrics: Metrics = recorded["metrics"]
        # Release 0.1.0 recorded no notes, and all negatives that it drew leak.
        may_leak = serving.recommender.task.target_column == LABEL
        self.notes: dict[str, str] = with_notes(recorded, may_leak)["notes"]
        self._serving, self._find_dataset = serving, find_dataset

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)


@public
def load_model(
    model: StrPath,
    *,
    data_dir: StrPath | None = None,
    device: str = "cpu",
    dataset: StrPath | None = None,
    trust_code: bool = False,
    module: "nn.Module | None" = None,
) -> Model:
    """Load a stored model.

    Args:
        model: What `train` returned, a folder, a key, or "RECIPE:MODEL" for the latest.
        data_dir: The data directory, as in `prepare`.
        device: Where it scores: "auto", "cpu" or "cuda".
        dataset: The model's dataset, if that is not in the store. Only new users and explanations need it.
        trust_code: Whether to import the class that the folder names, or to unpickle the module that it holds. A
            built-in model and an installed entry point need no trust.
        module: For a folder that the result of `fit` saved, a module to load the weights into. It needs no trust.

    Example:
        >>> model = recmill.load_model(recmill.train("shop/recipe.toml", model="mf"))
        >>> model.recommend("1", top=2).columns
        ['rank', 'item_id', 'title', 'score']
    """
    from recmodels.data.serialization import load_recommender
    from recmodels.nn.device import choose_device
    from recmodels.serving.model import ServingModel

    if module is not None:
        check_module(module)
    directory = data_directory(data_dir)
    folder = find_model(os.fspath(model), directory, trust_code)
    recommender = load_recommender(folder.path, choose_device(check_device(device)), folder.is_trusted, module)
    find_dataset = partial(find_dataset_of, folder, directory, os.fspath(dataset) if dataset else None)
    return Model(folder.path, folder.name, ServingModel(recommender, folder.path), find_dataset)


def check_module(module: object) -> None:
    """Refuse an argument that is not an instance of a torch module."""
    from torch import nn

    if not isinstance(module, nn.Module):
        raise RecmillError(
            f"module cannot be {repr(module)[:60]}.\n"
            "Give an instance of torch.nn.Module. A Recommender class is trained with recmill.train."
        )
