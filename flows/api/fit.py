"""Training a user's own torch module in place."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flows.api.dataset import Dataset
from flows.api.model import Recommending, check_module
from flows.runtime.errors import public
from flows.runtime.output_folder import check_output_folder, writing_folder
from flows.runtime.progress import log_warnings
from flows.runtime.request import StrPath, check_device
from flows.runtime.results import Fitted
from pipeline.config.recipe_file import parse_seed
from pipeline.store.artifact import Artifact
from recmodels.data.model_folder import CUSTOM_MODULE, REPORTED, assemble_model_folder
from recmodels.recommender import FitContext, Recommender

if TYPE_CHECKING:
    from torch import nn

    from recmodels.evaluation.evaluator import Evaluation


class FittedModule(Fitted, Recommending):
    """What `fit` returns: the module's metrics, with methods that score, recommend and save."""

    # As slots, these stay out of vars() and dataclasses.asdict(), which give only the metrics.
    __slots__ = ("_dataset", "_evaluation", "_loaded", "_seed", "_training_log")

    def _attach(
        self, recommender: Recommender, dataset: Dataset, seed: int, log: Mapping[str, Any], evaluation: "Evaluation"
    ) -> None:
        from flows.runtime.loaded_model import LoadedModel
        from recmodels.serving.model import ServingModel

        find_dataset = partial(Artifact, dataset.path, dataset.manifest)
        self._loaded = LoadedModel(ServingModel(recommender, dataset.path), find_dataset)
        self._dataset, self._seed, self._training_log, self._evaluation = dataset, seed, log, evaluation

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the metrics are pickled, so that a result can come back from another process.
        return partial(Fitted, **vars(self)), ()

    @public
    def save(self, out: StrPath) -> Path:
        """Write a model folder, which `load_model`, `evaluate` and `recommend_all` take, and return its path.

        Args:
            out: A new or empty folder.
        """
        from recmodels.training.fit import save_for_serving

        folder, recommender = check_output_folder(out), self._loaded.serving.recommender
        with writing_folder(folder) as temporary, tempfile.TemporaryDirectory(dir=folder.parent) as name:
            parts, logs = Path(name), {"training": self._training_log}
            (trained := parts / "train").mkdir()
            save_for_serving(trained, recommender, CUSTOM_MODULE, self._seed, self._dataset.path, logs)
            self._evaluation.save(parts)
            assemble_model_folder(trained, parts, temporary, self._dataset.path, vars(recommender.settings))
        return folder


@public
def fit(
    module: "nn.Module", dataset: Dataset, *, settings: Mapping[str, Any] | None = None, device: str = "auto"
) -> FittedModule:
    """Train your own torch module in place, with the built-in models' loop, early stopping and metrics.

    Args:
        module: Its `forward(user, item)` maps two (pairs,) tensors of indexes to a logit or a rating for each pair.
            Under the list tasks it may return any score, and is trained against sampled negatives.
        dataset: What `open_dataset` returned.
        settings: "seed", and the train.* settings of the training loop. See docs/python-api.md#your-own-torch-module.
        device: "auto", "cpu" or "cuda".

    Example:
        >>> class ItemBias(torch.nn.Embedding):
        ...     def forward(self, user, item):
        ...         return 3 + super().forward(item)
        >>> dataset = recmill.open_dataset(recmill.prepare("shop/recipe.toml"))
        >>> fitted = recmill.fit(ItemBias(dataset.n_items, 1), dataset, settings={"train.epochs": 1})
        >>> fitted.recommend("1", top=2).height
        2
    """
    from recmodels.evaluation.evaluate import evaluate_recommender
    from recmodels.models.custom_module import CustomModule, module_settings
    from recmodels.nn.device import choose_device
    from recmodels.training.fit import fit_recommender, open_for_training

    check_module(module)
    values = {str(key).removeprefix("train."): value for key, value in (settings or {}).items()}
    seed = parse_seed(values.pop("seed", dataset.manifest["recipe"]["seed"]))
    trainer_settings = module_settings(module, values, dataset.task)
    context = FitContext(seed, choose_device(check_device(device)))
    splits = open_for_training(dataset.path, CustomModule, trainer_settings)
    recommender, log = fit_recommender(partial(CustomModule, settings=trainer_settings, module=module), splits, context)
    evaluation = evaluate_recommender(recommender, splits, trainer_settings, seed, log)
    fitted = FittedModule(**{name: evaluation.results[name] for name in REPORTED})
    log_warnings(fitted.warnings)
    fitted._attach(recommender, dataset, seed, log, evaluation)
    return fitted
