"""Finding a model's class by name, and building its settings. Only `find_class` imports a model, and so torch."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from recmodels.errors import ModelError, closest_name
from recmodels.presets import PRESET, preset_values
from recmodels.recommender import LIST_TASKS, Recommender
from recmodels.settings import Bounds, DeclaredSetting, Settings, Value, declared_settings

ENTRY_POINT_GROUP = "recmill.models"
# This variable names the folder that is searched for a user's module in place of the working directory.
MODEL_PATH = "RECMILL_MODEL_PATH"
IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class BuiltIn:
    """A built-in model: its "module:Class" below recmodels.models, and the line that `recmill models` prints."""

    path: str
    summary: str
    # The class that takes its place under the tasks `ranking` and `next-item`, if that is another one.
    path_for_lists: str | None = None


MODELS = {
    "hybrid": BuiltIn(
        "hybrid.model:Hybrid", "Our own: simpler models, combined by a small network", "hybrid.lists.model:ListHybrid"
    ),
    "item-knn": BuiltIn("linear.item_knn:ItemKnn", "Lists of the items most like those of the history"),
    "ease": BuiltIn("linear.ease:Ease", "Lists from a ridge regression of each item on the others (Steck, 2019)"),
    "chebycf": BuiltIn("linear.chebycf:ChebyCf", "Lists from a filter on the item graph (Kim and others, 2025)"),
    "ials": BuiltIn("factorization.ials:Ials", "Lists from implicit alternating least squares"),
    "linear-next": BuiltIn("sequential.linear_next:LinearNext", "A ridge regression from a history to the next item"),
    "content": BuiltIn("content.model:Content", "Lists from the items' text, tags and attributes, for new items too"),
    "gmcf": BuiltIn("gmcf.model:Gmcf", "Neural graph matching of user and item attributes (Su and others, 2021)"),
    "fm": BuiltIn("ctr.fm:Fm", "Factorization machine"),
    "afm": BuiltIn("ctr.afm:Afm", "Attentional factorization machine"),
    "nfm": BuiltIn("ctr.nfm:Nfm", "Neural factorization machine"),
    "wide-deep": BuiltIn("ctr.wide_deep:WideDeep", "Wide & Deep"),
    "deepfm": BuiltIn("ctr.deepfm:DeepFm", "A factorization machine beside a deep network"),
    "autoint": BuiltIn("ctr.autoint:AutoInt", "Self-attention among the fields"),
    "fignn": BuiltIn("ctr.fignn:FiGnn", "A graph network on the fields"),
    "l0-sign": BuiltIn("ctr.l0_sign:L0Sign", "A graph network that learns which attributes interact"),
    "tag-mlp": BuiltIn("tags.tag_mlp:TagMlp", "An MLP on tag embeddings (Boudiba and Dkaki, 2022)"),
    "tag-autoencoder": BuiltIn("tags.tag_autoencoder:TagAutoencoder", "An autoencoder on ratings and tag embeddings"),
    "tag-gnn": BuiltIn("tags.tag_gnn:TagGnn", "Tag embeddings on the rating graph, with a mean aggregator"),
    "tag-gcn": BuiltIn("tags.tag_gcn:TagGcn", "Tag embeddings on the rating graph, with a convolution"),
    "neumf": BuiltIn("factorization.neumf:NeuMf", "Neural matrix factorization"),
    "ncf-mlp": BuiltIn("factorization.ncf_mlp:NcfMlp", "An MLP on id embeddings"),
    "autorec": BuiltIn("factorization.autorec:AutoRec", "An autoencoder on ratings"),
    "hinsage": BuiltIn("tags.hinsage:HinSage", "GraphSAGE on the rating graph, with attributes"),
    "trsdl": BuiltIn("tags.trsdl:Trsdl", "An LSTM on a user's tags, and a network on an item's"),
    "mf": BuiltIn("factorization.mf:MatrixFactorization", "Matrix factorization with biases"),
    "bpr": BuiltIn("factorization.bpr:Bpr", "Matrix factorization for lists, by Bayesian personalized ranking"),
    "lightgcn": BuiltIn(
        "factorization.lightgcn:LightGcn", "Id embeddings smoothed over the interaction graph, for lists"
    ),
    "biases": BuiltIn("baselines.biases:Biases", "The mean, and a bias for each user and item"),
    "sasrec": BuiltIn("sequential.sasrec:SasRec", "Self-attention over a user's latest items (Kang and McAuley, 2018)"),
    "popularity": BuiltIn(
        "baselines.popularity:Popularity", "The same ranking for everyone", "baselines.popularity:RecentPopularity"
    ),
}


def installed_models() -> dict[str, str]:
    """Return the "package.module:Class" of each model that an installed package offers as an entry point."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP) if point.name not in MODELS}


def import_path_of(model: str, task: str | None = None) -> str:
    """Return the "package.module:Class" of a built-in name, an entry point's name or such a path itself."""
    if model in MODELS:
        built_in = MODELS[model]
        return f"recmodels.models.{(task in LIST_TASKS and built_in.path_for_lists) or built_in.path}"
    if IMPORT_PATH.fullmatch(model):
        return model
    installed = installed_models()
    if model in installed:
        return installed[model]
    names = [*MODELS, *installed]
    if ".py" in model or "/" in model:
        remedy = "Name a class of your own as module:Class, without a path or .py, and run recmill in its folder."
    elif "." in model:
        remedy = f"Did you mean {':'.join(model.rsplit('.', 1))}? A colon stands between a module and its class."
    else:
        remedy = f"{_suggest(model, names)}Give package.module:Class, or one of {', '.join(names)}."
    raise ModelError(f'Unknown model "{model}".\n{remedy}')


def extend_import_path() -> None:
    """Let Python find a user's module in the working directory. It comes last, so it hides no installed package."""
    folder = os.environ.get(MODEL_PATH) or str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)


def find_class(model: str, task: str | None = None) -> type[Recommender]:
    """Import the class that implements a model under a task. Without a task, it is the one for labels and ratings."""
    module_name, _, class_name = import_path_of(model, task).partition(":")
    if model not in MODELS:
        extend_import_path()
    try:
        found: Any = importlib.import_module(module_name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ModelError(
            f"The model {model} cannot be imported ({error}).\n"
            "Check its name, and install its package or run recmill in the folder that holds it."
        ) from None
    for name in class_name.split("."):
        if not hasattr(found, name):
            raise ModelError(
                f"The model {model} cannot be imported, because {module_name} has no {name}.\n"
                f"{_suggest(name, dir(found))}Check the name of the class."
            )
        found = getattr(found, name)
    return _as_recommender(model, found)


def _as_recommender(model: str, found: object) -> type[Recommender]:
    """Return the recommender class of what was imported, and refuse one that could not be built."""
    from torch import nn

    if not (isinstance(found, type) and issubclass(found, Recommender | nn.Module)):
        raise ModelError(
            f"{model} is not a subclass of recmill.Recommender or of torch.nn.Module.\nDerive it from one of them."
        )
    if not issubclass(found, Recommender):
        # That module imports this one.
        from recmodels.models.custom_module import recommender_for

        return recommender_for(found)  # type: ignore[arg-type]
    if inspect.isabstract(found):
        raise ModelError(f"{model} is incomplete.\nImplement {', '.join(sorted(found.__abstractmethods__))}.")
    try:
        inspect.signature(found).bind("features", settings="settings")
    except TypeError:
        raise ModelError(
            f"{model} cannot be built from the arguments (features, settings).\n"
            "Declare its hyperparameters in a subclass of recmill.Settings, and name that as its settings_class."
        ) from None
    return found


@cache
def built_in_settings() -> Mapping[str, DeclaredSetting]:
    """Describe every setting that some built-in model has. Where their bounds differ, it has the widest."""
    known = {PRESET.name: PRESET}
    for model in MODELS:
        for task in (*LIST_TASKS, None):
            for name, setting in declared_settings(find_class(model, task).settings_class).items():
                known[name] = _with_bounds_of_both(setting, known.get(name, setting))
    return known


def _with_bounds_of_both(setting: DeclaredSetting, other: DeclaredSetting) -> DeclaredSetting:
    if not (setting.bounds and other.bounds):
        return setting
    low, high = min(setting.bounds.low, other.bounds.low), max(setting.bounds.high, other.bounds.high)
    return replace(setting, bounds=Bounds(low, high))


def parse_values(values: Mapping[str, Any], own: Mapping[str, DeclaredSetting] | None = None) -> dict[str, Value]:
    """Check and convert the values of settings.

    One recipe may serve several models, so a setting of any built-in model is accepted beside those in `own`.
    """
    known = {PRESET.name: PRESET, **(own or {})}
    if not values.keys() <= known.keys():
        known = {**built_in_settings(), **known}
    for name in values:
        if name not in known:
            remedy = _suggest(name, known, "train.") or 'The manual lists them under "Training settings".'
            raise ModelError(f'Unknown setting "train.{name}".\n{remedy.strip()}')
    return {name: known[name].parse(value) for name, value in values.items()}


def settings_for(
    model: str, values: Mapping[str, Any], tables: Collection[str] = (), task: str | None = None
) -> Settings:
    """Build a model's settings. The given values override a preset, which overrides the defaults.

    Args:
        model: The model's name.
        values: Values by the name of the setting. They may be text, and may include other models' settings.
        tables: The files of the dataset, on which some defaults depend.
        task: The dataset's task, on which the class and some defaults depend.
    """
    settings_class = find_class(model, task).settings_class
    own = declared_settings(settings_class)
    parsed = parse_values(values, own)
    preset = preset_values(str(parsed.pop(PRESET.name, PRESET.default)), model)
    chosen = settings_class.defaults_for(tables) | settings_class.defaults_for_task(task) | preset | parsed
    # The defaults are parsed too, so that `rate: float = 1` is a float like any value that a user gives.
    fields: dict[str, Any] = {name: setting.parse(chosen.get(name, setting.default)) for name, setting in own.items()}
    return settings_class(**fields)


def _suggest(name: str, known: Iterable[str], prefix: str = "") -> str:
    """Return a question that names the likeliest correction, or nothing if no known name is near."""
    nearest = closest_name(name, known)
    return f"Did you mean {prefix}{nearest}? " if nearest else ""
