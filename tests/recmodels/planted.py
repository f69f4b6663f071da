"""A synthetic dataset folder written with pyarrow alone: users like the items of their own group."""

import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from recmodels.data.dataset import load_dataset
from recmodels.data.dataset_folder import read_manifest
from recmodels.data.serialization import load_recommender
from recmodels.evaluation.evaluate import evaluate_folder
from recmodels.models.neural import NeuralRecommender
from recmodels.recommender import LIST_TASKS, FitContext
from recmodels.registry import MODELS, find_class, settings_for
from recmodels.training.fit import fit_recommender, train_model

N_USERS, N_ITEMS, N_GROUPS = 40, 30, 3
# Small and quick, for a dataset of 1,200 rows.
QUICK = {"dimension": 16, "hidden": 32, "batch_size": 64, "learning_rate": 0.01, "epochs": 25, "precision": "float32"}
QUICK |= {"shrinkage": 0.1}


def models_for(task):
    """Return the built-in models that declare a task."""
    return [name for name in MODELS if task in find_class(name, task).tasks]


def networks_for(task):
    """Return those of them that learn by gradient descent."""
    return [name for name in models_for(task) if issubclass(find_class(name, task), NeuralRecommender)]


def list_models():
    """Return each (name, task) of a class that was written for lists, unlike those that predict labels too."""
    return [
        (name, task) for task in LIST_TASKS for name in models_for(task) if "labels" not in find_class(name, task).tasks
    ]


def first_list_tasks():
    """Return the first task of each of those classes, by the model's name."""
    return dict(reversed(list_models()))


def quick_settings(name, task=None, **changes):
    # The planted dataset has BERT's tables only, and its tags are one each.
    own = {"embedding": "bert", "history": 2} if name == "trsdl" else {}
    return settings_for(name, QUICK | own | changes, task=task)


def fitted(folder, name, seed=0, **changes):
    settings = quick_settings(name, read_manifest(folder)["task"], **changes)
    dataset = load_dataset(folder, settings)
    return dataset, *fit(dataset, name, settings, seed)


def fit(dataset, name, settings, seed=0, checkpoint_dir=None):
    context = FitContext(seed, torch.device("cpu"), checkpoint_dir)
    return fit_recommender(partial(find_class(name, dataset.features.task.name), settings=settings), dataset, context)


def build_model(name, features, settings):
    return find_class(name, features.task.name)(features, settings)


def load_model(folder):
    return load_recommender(folder, torch.device("cpu"))


def train_and_evaluate(dataset, out, name, settings, device="cpu"):
    train_model(dataset, out, name, settings, 0, device)
    return evaluate_folder(out, dataset, settings, device)


def write_planted_lists(folder, task, change=lambda tables: None):
    """Write a dataset for a list task: each user walks through the items of their group in order, from any start."""

    def to_lists(tables):
        rng, rows = np.random.default_rng(0), []
        for user in range(N_USERS):
            liked = np.roll(np.arange(user % N_GROUPS, N_ITEMS, N_GROUPS), rng.integers(N_ITEMS))[:8]
            splits = ["train"] * 6 + ["valid", "test"]
            splits = splits if task == "next-item" else rng.permutation(splits)
            rows += zip([user] * 8, liked, splits, 1_700_000_000 + 86_400 * np.arange(8), strict=True)
        columns = dict(zip(("user_idx", "item_idx", "split", "timestamp"), zip(*rows, strict=True), strict=True))
        ones = np.ones(len(rows), np.int32)
        tables["interactions.parquet"] = columns | {
            "row_id": ones.cumsum() - 1,
            "repeat": ones,
            "weight": np.float32(ones),
        }
        change(tables)

    return write_planted(folder, task, to_lists)


def write_planted(folder, task, change=lambda tables: None):
    rng = np.random.default_rng(0)
    user, item = (grid.ravel() for grid in np.mgrid[:N_USERS, :N_ITEMS])
    likes = user % N_GROUPS == item % N_GROUPS
    target = (
        {"label": likes.astype(np.int8), "sampled": ~likes}
        if task == "labels"
        else {"rating": np.float32(2 + 2.5 * likes)}
    )
    tables = {
        "interactions.parquet": {
            "row_id": np.arange(len(user)),
            "user_idx": user,
            "item_idx": item,
            "split": rng.choice(["train", "valid", "test"], len(user), p=[0.6, 0.2, 0.2]),
            "repeat": np.ones(len(user), np.int32),
            **target,
        }
    }
    for side, count, first in (("user", N_USERS, 0), ("item", N_ITEMS, 100)):
        index = np.arange(count)
        tables[f"{side}s.parquet"] = {f"{side}_idx": index, f"{side}_id": [f"{side}{n}" for n in index]}
        # Index 0 has no attributes and no tags, and index 1 only its id.
        pairs = [(n, "id", first + n, 1.0) for n in range(1, count)]
        pairs += [(n, "group", first + 50 + n % N_GROUPS, 1.0) for n in range(2, count)]
        pairs += [(n, "number", first + 60 + k, rng.choice([0.5, -1.5])) for n in range(2, count) for k in range(n % 4)]
        columns = (f"{side}_idx", "field", "attribute_idx", "weight")
        tables[f"{side}_attributes.parquet"] = dict(zip(columns, zip(*pairs, strict=True), strict=True))
        vectors = np.float32(5 + np.eye(6)[index % N_GROUPS] + rng.normal(0, 0.1, (count, 6))) * (index > 0)[:, None]
        tables[f"embeddings/bert/{side}s.parquet"] = {
            f"{side}_idx": index,
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 6),
            "n_tags": np.minimum(index, 1),
        }
    # Each user tags the first item of their group, with the group's own tag.
    taggers, tags = range(1, N_USERS), [f"tag{group}" for group in range(N_GROUPS)]
    tables["profile_tags.parquet"] = {
        "user_id": [f"user{n}" for n in taggers],
        "item_id": [f"item{N_GROUPS + n % N_GROUPS}" for n in taggers],
        "tag": [tags[n % N_GROUPS] for n in taggers],
        "timestamp": list(taggers),
    }
    tables["embeddings/bert/tags.parquet"] = {
        "tag": tags,
        "vector": pa.FixedSizeListArray.from_arrays(np.eye(N_GROUPS, 6, dtype=np.float32).ravel(), 6),
    }
    change(tables)
    for name, columns in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)
    files = {name: {"bytes": (folder / name).stat().st_size} for name in tables}
    manifest = {"format_version": 1, "stage": "dataset", "key": "planted", "recipe": {"seed": 0}, "files": files}
    manifest["task"] = task
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
