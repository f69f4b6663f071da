"""A user's own torch module as a recommender, which is trained like the built-in networks."""

import inspect
import pickle
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.errors import ModelError
from recmodels.models.pairs import PairRecommender
from recmodels.nn.device import to_device
from recmodels.progress import log
from recmodels.registry import extend_import_path, parse_values
from recmodels.settings import Settings, declared_settings
from recmodels.training.pair_settings import PairSettings

STATE_DICT, PICKLED_MODULE = "state_dict.pt", "module.pt"


class CustomModule(PairRecommender):
    """Wraps a user's module. Unlike a built-in model, it has all its tensors and its arguments on the device."""

    def __init__(self, features: Features, settings: Any, module: nn.Module) -> None:
        super().__init__(features, settings)
        self.module = module
        # The module returns ratings itself, so its weights and their penalty are in the ratings' own unit.
        self.scale = 1.0

    def to(self, *args: Any, **kwargs: Any) -> Self:
        self.module.to(*args, **kwargs)
        return self

    def running_buffers(self) -> list[Tensor]:
        return list(self.buffers())

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        weight = next(self.parameters())
        output = self.module(to_device(weight, user), to_device(weight, item))
        if not isinstance(output, Tensor) or output.numel() != len(user):
            found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ModelError(
                f"For {len(user)} pairs, the module returned {found}.\n"
                "Have forward(user, item) return one logit, rating or score for each pair."
            )
        return output.flatten()

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        # The user still holds the module, and may have put it back into training mode.
        self.module.eval()
        return super().score_pairs(users, items)

    def save(self, folder: Path) -> None:
        torch.save(self.module.state_dict(), folder / STATE_DICT)
        try:
            torch.save(self.module, folder / PICKLED_MODULE)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            (folder / PICKLED_MODULE).unlink(missing_ok=True)
            log.warning("The module cannot be pickled (%s), so load_model will need the argument module.", error)

    def load(self, folder: Path, device: torch.device) -> None:
        try:
            self.module.load_state_dict(torch.load(folder / STATE_DICT, map_location="cpu", weights_only=True))
        except (RuntimeError, pickle.UnpicklingError) as error:
            reason = " ".join(str(error).split())[:300]
            raise ModelError(
                f"The weights in {folder} cannot be loaded into the module ({reason}).\n"
                "Build the module as it was built for training."
            ) from None
        self.to(device).eval()


@cache
def recommender_for(module_class: type[nn.Module]) -> type[CustomModule]:
    """Return a recommender class that builds its own module, so that it can be cached, tuned and benchmarked.

    The constructor's first two arguments get the numbers of users and items, and the others become settings.
    """
    name, parameters = module_class.__name__, list(inspect.signature(module_class, eval_str=True).parameters.values())
    own = {one.name: one for one in parameters[2:] if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}
    takes_sizes = [one.name for one in parameters[:2]] == ["n_users", "n_items"]
    if not takes_sizes or any(one.default is one.empty for one in own.values()):
        raise ModelError(
            f"{name} cannot be built as {name}(n_users, n_items).\n"
            "Begin its constructor with these two arguments, and give the others defaults. Or build it yourself, and "
            "train it with recmill.fit."
        )
    if clashes := sorted(own.keys() & declared_settings(PairSettings).keys()):
        raise ModelError(f"{name} has the argument {clashes[0]}, which is a setting of the training loop.\nRename it.")
    types = {key: type(one.default) if one.annotation is one.empty else one.annotation for key, one in own.items()}
    defaults = {key: one.default for key, one in own.items()}
    # The grid is that of the module's own choices, and not the built-in networks' grid of learning rates.
    fields = {"__annotations__": types, "search_grid": Settings.search_grid, **defaults}

    class BuiltModule(CustomModule):
        settings_class = type(name, (PairSettings,), fields)

        def __init__(self, features: Features, settings: Any) -> None:
            arguments = {key: getattr(settings, key) for key in own}
            super().__init__(features, settings, module_class(features.n_users, features.n_items, **arguments))

        def save(self, folder: Path) -> None:
            torch.save(self.module.state_dict(), folder / STATE_DICT)

    # Messages name the user's class, and the cache follows the source of the user's module.
    BuiltModule.__name__, BuiltModule.__module__ = name, module_class.__module__
    return BuiltModule


def unpickle_module(folder: Path) -> nn.Module:
    """Rebuild the module that a model folder holds. This runs code that the folder names."""
    extend_import_path()
    try:
        module: nn.Module = torch.load(folder / PICKLED_MODULE, map_location="cpu", weights_only=False)
    except (OSError, ImportError, AttributeError, RuntimeError, pickle.UnpicklingError) as error:
        raise ModelError(
            f"The module in {folder} cannot be rebuilt ({error}).\n"
            "Build one yourself, and give it to load_model as the argument module."
        ) from None
    return module


def module_settings(module: nn.Module, values: Mapping[str, Any], task: str) -> PairSettings:
    """Check that a module can be trained, and build the trainer's settings for a task from the given values."""
    # A refit would need a second, untrained module.
    refused = {"refit", "refit_before_test", *PairSettings.unused_under(task)}
    allowed = {name: setting for name, setting in declared_settings(PairSettings).items() if name not in refused}
    parsed: dict[str, Any] = parse_values(values, allowed)
    for name in parsed.keys() - allowed.keys():
        raise ModelError(f"train.{name} does not apply to your own module.\nThese do: {', '.join(allowed)}.")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ModelError("The module has no parameters to train.\nGive it some, or unfreeze them.")
    chosen: dict[str, Any] = PairSettings.defaults_for_task(task) | parsed
    return PairSettings(**chosen)
