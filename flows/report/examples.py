"""Example lists, each beside its user's history and held-out items."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

import numpy as np
import polars as pl
import torch

from flows.report.sections import Section, Table
from pipeline.config.schema import INTERACTIONS, ITEMS, SPLIT, TITLE, USERS
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact
from recmodels.data.dataset import load_dataset
from recmodels.data.model_folder import PREDICTIONS, USER_METRICS, measured_folders, read_description
from recmodels.data.serialization import load_recommender
from recmodels.evaluation.list_metrics import NO_ITEM
from recmodels.evaluation.lists import HeldOutLists
from recmodels.registry import MODELS
from recmodels.settings import Settings

LIST_LENGTH, MAX_TITLE_LENGTH = 10, 70
# How many users are shown, of those whose list has a hit and of the others.
USERS_WITH_A_HIT, USERS_WITHOUT = 3, 2
N_MOST_LISTED = 15
HIT = "✓"


def example_sections(title: str, folders: Mapping[str, Path], dataset: Artifact) -> Iterator[Section]:
    """Yield a section with a few users' lists, as they were measured, if any of the models has lists to show.

    Args:
        title: The section's title.
        folders: Models of a list task, by their labels.
        dataset: The dataset that they were trained on.
    """
    rows = read_table(dataset, INTERACTIONS.file)
    split = "test" if (rows[SPLIT] == "test").any() else "valid"
    if split == "valid":
        # Validation lists are not stored, and a report never runs a user's own code to make them.
        folders = {label: path for label, path in folders.items() if read_description(path)["model"] in MODELS}
    if not folders:
        return
    users, note = _choose_users(folders, split)
    lists = {
        label: _stored_lists(folder, users) if split == "test" else _validation_lists(folder, dataset, users)
        for label, folder in folders.items()
    }
    names, user_ids = _item_names(dataset), read_table(dataset, USERS.table.file)[USERS.id]
    tables = []
    for user in users:
        own = rows.filter(pl.col(USERS.idx) == user)
        history = own.filter(~pl.col(SPLIT).is_in([split, "test"]))[ITEMS.idx].to_list()
        held_out = own.filter(pl.col(SPLIT) == split)[ITEMS.idx].unique(maintain_order=True).to_list()
        listed = {label: by_user.get(user, []) for label, by_user in lists.items()}
        tables.append(_user_table(user_ids[user], history, held_out, listed, names))
    yield Section(title, tables, introduction=note)


def most_listed_sections(folder: Path, dataset: Artifact) -> Iterator[Section]:
    """Yield a section with the items that are in most of a model's test lists, if it has any such lists."""
    if "test" not in dataset.manifest["splits"]:
        return
    rows = pl.scan_parquet(folder / PREDICTIONS, glob=False).filter(pl.col("rank") <= LIST_LENGTH)
    n_users = rows.select(pl.col(USERS.idx).n_unique()).collect().item()
    counts = rows.group_by(ITEMS.idx).len().sort("len", ITEMS.idx, descending=[True, False]).head(N_MOST_LISTED)
    names, ids = _item_names(dataset), read_table(dataset, ITEMS.table.file)[ITEMS.id]
    body = ([ids[item], names[item], f"{count / n_users:.1%}"] for item, count in counts.collect().iter_rows())
    caption = (
        f"These items are in the top {LIST_LENGTH} of the most test users. Look for any that should not be listed."
    )
    yield Section("Most recommended items", [Table(caption, [["id", "item", "share of the lists"], *body])])


def _choose_users(folders: Mapping[str, Path], split: str) -> tuple[list[int], str]:
    """Draw users with and without a hit, and return them with a note on how common each kind is."""
    recalls = pl.concat(
        pl.read_parquet(folder / USER_METRICS, glob=False)
        .filter(split=split)
        .select(USERS.idx, f"recall@{LIST_LENGTH}")
        for folder in folders.values()
    )
    by_user = recalls.group_by(USERS.idx).agg(has_hit=pl.col(f"recall@{LIST_LENGTH}").max() > 0).sort(USERS.idx)
    everyone, has_hit = by_user[USERS.idx].to_numpy(), by_user["has_hit"].to_numpy()
    random = np.random.default_rng(0)
    with_hit = random.permutation(everyone[has_hit])[:USERS_WITH_A_HIT].tolist()
    without = random.permutation(everyone[~has_hit])[:USERS_WITHOUT].tolist()
    note = (
        f"{HIT} marks a hit, which is one of the user's {'test' if split == 'test' else 'validation'} items. "
        f"{has_hit.mean():.1%} of the users have a hit in a top {LIST_LENGTH}. "
        f"These are drawn at random: {len(with_hit)} of those, and {len(without)} of the others."
    )
    return with_hit + without, note


def _stored_lists(folder: Path, users: list[int]) -> dict[int, list[int]]:
    rows = pl.scan_parquet(folder / PREDICTIONS, glob=False)
    rows = rows.filter(pl.col(USERS.idx).is_in(users), pl.col("rank") <= LIST_LENGTH).sort(USERS.idx, "rank")
    return dict(rows.group_by(USERS.idx).agg(ITEMS.idx).collect().iter_rows())


def _validation_lists(folder: Path, dataset: Artifact, users: list[int]) -> dict[int, list[int]]:
    """Rank the catalogue for these users as evaluation did, with the fit that has not learned the validation rows."""
    data = load_dataset(dataset.path, Settings())
    held_out = data.histories(["valid"])
    held_out = held_out.filter(torch.isin(held_out.rows, torch.tensor(users)))
    lists = HeldOutLists(data.histories(data.splits_before("valid")), held_out, data.features, [LIST_LENGTH])
    lists.rank(load_recommender(measured_folders(folder)[0], torch.device("cpu")))
    return {int(user): items[items != NO_ITEM].tolist() for user, items in zip(lists.users, lists.items, strict=True)}


def _item_names(dataset: Artifact) -> pl.Series:
    """Return each item's title, or its id where it has none."""
    items = read_table(dataset, ITEMS.table.file)
    if TITLE not in items.columns:
        return items[ITEMS.id]
    title = pl.col(TITLE)
    shortened = pl.when(title.str.len_chars() > MAX_TITLE_LENGTH).then(title.str.head(MAX_TITLE_LENGTH - 1) + "…")
    return items.select(pl.coalesce(shortened, title.replace("", None), ITEMS.id)).to_series()


def _user_table(
    user_id: str, history: list[int], held_out: list[int], lists: Mapping[str, list[int]], names: pl.Series
) -> Table:
    # Only the first held-out items are shown, and those that were found should be among them.
    held_out = sorted(held_out, key=lambda item: not any(item in items for items in lists.values()))
    columns = [[names[item] for item in items[:LIST_LENGTH]] for items in (history[::-1], held_out)]
    hits = set()
    for items in lists.values():
        hits |= {(rank, len(columns)) for rank, item in enumerate(items, 1) if item in held_out}
        columns.append([f"{rank}. {names[item]}{f' {HIT}' * (item in held_out)}" for rank, item in enumerate(items, 1)])
    header = [f"history, last first ({len(history):,} in all)", f"held out ({len(held_out):,} in all)", *lists]
    return Table(f"User {user_id}", [header, *zip_longest(*columns, fillvalue="")], frozenset(hits), is_wide=True)
