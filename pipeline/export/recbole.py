"""Export a dataset as RecBole's atomic files.

Tokens are indexes and not ids, because RecBole's reader fails on an id such as NA or one with a leading quote.
"""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.config.schema import (
    ATTRIBUTE_IDX,
    FIELD,
    ID_FIELD,
    INTERACTIONS,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    LABEL,
    RATING,
    REPEAT,
    SIDES,
    SPLIT,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_ID,
    USER_IDX,
    VALID,
    VALUE,
    VECTOR,
    WEIGHT,
    Side,
)
from pipeline.config.task import is_sequential, predicts_lists
from pipeline.inspection.tables import read_table
from pipeline.store.artifact import Artifact

# The recipe's name is not used, because RecBole would load its own copy of a dataset called ml-100k.
NAME = "recmill"
SPLITS = [TRAIN, VALID, TEST]
# This is RecBole's own default for the items that a sequential model reads.
MAX_HISTORY = 50
HISTORY = f"{ITEM_ID}_list"

_RUN = '''\
"""Train RecBole's {model} on this export, and print its {measured} metrics."""

import os
from pathlib import Path

# RecBole 1.2 cannot otherwise load the checkpoint that it has just saved.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

from recbole.quick_start import run_recbole

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    print(run_recbole("{model}", "{name}", ["config.yaml"]){selection})
'''
_LIST_EVALUATION = {"metrics": ["Recall", "NDCG"], "topk": [10, 20], "valid_metric": "NDCG@10"}


def write(dataset: Artifact, out: Path) -> None:
    """Write the splits, attributes and vectors, with a RecBole config and a script that trains a model of the task.

    Args:
        dataset: A finished dataset. Oversampled rows are written as often as they count.
        out: An empty folder.
    """
    (out / NAME).mkdir()
    manifest, rows = dataset.manifest, read_table(dataset, INTERACTIONS.file)
    has_lists, has_test_rows = predicts_lists(manifest["task"]), manifest["splits"][TEST] > 0
    if is_sequential(manifest["task"]):
        model, config = "SASRec", _write_histories(rows, out)
    elif has_lists:
        model, config = "BPR", _write_positives(rows, out)
    else:
        model, config = "DeepFM", _write_pairs(rows, manifest, out)

    config["numerical_features"] = []
    for side in SIDES:
        table, kinds = _attribute_table(dataset, side)
        # RecBole ranks an item without events only if its table of items has it.
        if kinds or (has_lists and side is ITEMS):
            _write_atomic_file(table, out, side.name)
            config["load_col"][side.name] = [side.id, *kinds]
            config["numerical_features"] += [name for name, kind in kinds.items() if kind == "float"]
        for own_table in (side.table, side.attributes):
            shutil.copyfile(dataset.path / own_table.file, out / own_table.file)
        for encoder in side.encoders(dataset.manifest["files"]):
            _write_vectors(dataset, side, encoder, out, config)
    config = {
        "data_path": ".",
        # RecBole insists on three splits with rows. The script does not print what it measures on the stand-in.
        "benchmark_filename": SPLITS if has_test_rows else [TRAIN, VALID, VALID],
        "seed": manifest["recipe"]["seed"] % 2**32,
        "show_progress": False,
        **config,
    }
    # JSON values are valid YAML, so no YAML library is needed.
    text = "".join(f"{name}: {json.dumps(value)}\n" for name, value in config.items())
    (out / "config.yaml").write_text(text, encoding="utf-8")
    measured, selection = ("validation and test", "") if has_test_rows else ("validation", '["best_valid_result"]')
    script = _RUN.format(model=model, name=NAME, measured=measured, selection=selection)
    (out / "run.py").write_text(script, encoding="utf-8")


def _write_pairs(rows: pl.DataFrame, manifest: Mapping[str, Any], out: Path) -> dict[str, Any]:
    """Write rows with labels or ratings, and return the settings that train DeepFM on just those."""
    target = LABEL if LABEL in rows.columns else RATING
    _write_splits(rows, out, pl.col(target).alias(f"{target}:float"))
    # A drawn negative has no time, so the column would give the label away to a model that took it for a feature.
    config: dict[str, Any] = {"load_col": {"inter": [USER_ID, ITEM_ID, target]}}
    if target == RATING:
        # RecBole's models predict labels. Its threshold is inclusive, and the recipe's is exclusive.
        config["threshold"] = {RATING: manifest["recipe"]["labels"]["threshold"] + 0.001}
    return {
        **config,
        "train_neg_sample_args": None,
        "eval_args": {"mode": "labeled", "group_by": None},
        "metrics": ["AUC", "LogLoss"],
        "valid_metric": "AUC",
        **_deepfm_settings(manifest["splits"][TRAIN]),
    }


def _write_positives(rows: pl.DataFrame, out: Path) -> dict[str, Any]:
    """Write positives, and return the settings under which RecBole draws negatives and ranks the whole catalogue."""
    _write_splits(rows, out)
    return {"load_col": {"inter": [USER_ID, ITEM_ID]}, "eval_args": {"mode": "full"}, **_LIST_EVALUATION}


def _write_splits(rows: pl.DataFrame, out: Path, *targets: pl.Expr) -> None:
    columns = [*(pl.col(side.idx).alias(f"{side.id}:token") for side in SIDES), *targets]
    if TIMESTAMP in rows.columns:
        columns.append(pl.col(TIMESTAMP).fill_null(0).alias(f"{TIMESTAMP}:float"))
    for split in SPLITS:
        part = rows.filter(pl.col(SPLIT) == split)
        oversampled = pl.int_range(part.height, eager=True).repeat_by(part[REPEAT]).explode().drop_nulls()
        _write_atomic_file(part.select(columns)[oversampled], out, f"{split}.inter")


def _write_histories(rows: pl.DataFrame, out: Path) -> dict[str, Any]:
    """Write each row with the items before it, which is how RecBole takes a ready-made split of sequences.

    A training row follows the user's earlier training rows, and a held-out row the rows of the earlier splits. A row
    with nothing before it is left out.
    """
    for number, split in enumerate(SPLITS):
        item = pl.col(ITEM_IDX).cast(pl.String)
        users = rows.group_by(USER_IDX, maintain_order=True).agg(
            earlier=item.filter(pl.col(SPLIT).is_in(SPLITS[:number])).tail(MAX_HISTORY),
            targets=item.filter(pl.col(SPLIT) == split),
        )
        with (out / NAME / f"{NAME}.{split}.inter").open("w", encoding="utf-8") as file:
            file.write(f"{USER_ID}:token\t{HISTORY}:token_seq\t{ITEM_ID}:token\n")
            for user, earlier, targets in users.iter_rows():
                for position, target in enumerate(targets):
                    history = targets[max(0, position - MAX_HISTORY) : position] if split == TRAIN else earlier
                    if history:
                        file.write(f"{user}\t{' '.join(history)}\t{target}\n")
    return {
        "load_col": {"inter": [USER_ID, HISTORY, ITEM_ID]},
        f"alias_of_{ITEM_ID}": [HISTORY],
        "MAX_ITEM_LIST_LENGTH": MAX_HISTORY,
        "train_neg_sample_args": None,
        "eval_args": {"mode": "full", "order": "TO"},
        **_LIST_EVALUATION,
    }


def _deepfm_settings(n_train: int) -> dict[str, Any]:
    """Return the RecBole settings that correspond to recmill's own DeepFM."""
    sizes = {"embedding_size": 64, "mlp_hidden_size": [256], "dropout_prob": 0.0, "train_batch_size": 2048}
    return {**sizes, "learning_rate": 0.001, "weight_decay": 7 / max(n_train, 1), "stopping_step": 2}


def _attribute_table(dataset: Artifact, side: Side) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return one side's ids and attributes, and the RecBole type of each column of attributes."""
    pairs = read_table(dataset, side.attributes.file).filter(pl.col(FIELD) != ID_FIELD)
    table, kinds = read_table(dataset, side.table.file).select(side.idx), dict[str, str]()
    for (field,), rows in pairs.sort(FIELD, maintain_order=True).group_by(FIELD, maintain_order=True):
        name = f"{side.name}_{re.sub('[^a-z0-9]+', '_', str(field).lower())}"
        while name in (side.id, *kinds):
            name += "_"
        if (rows[VALUE] == "").all():
            kinds[name], value = "float", (pl.col(WEIGHT) / pl.col(WEIGHT).abs().max()).fill_nan(0)
        else:
            kinds[name] = "token_seq" if rows[side.idx].is_duplicated().any() else "token"
            # Without the prefix, pandas would read a column with gaps as floats.
            value = pl.format("a{}", ATTRIBUTE_IDX)
        cells = rows.select(side.idx, value.cast(pl.String).alias(f"{name}:{kinds[name]}"))
        table = table.join(cells.group_by(side.idx).agg(pl.all().str.join(" ")), on=side.idx, how="left")
    return table.sort(side.idx).rename({side.idx: f"{side.id}:token"}), kinds


def _write_vectors(dataset: Artifact, side: Side, encoder: str, out: Path, config: dict[str, Any]) -> None:
    """Write one side's vectors and add them to `config`. A model reads them with dataset.get_preload_weight."""
    name = f"{side.name}_{encoder}"
    id_field, vector_text = f"{name}_id", pl.col(VECTOR).arr.to_list().cast(pl.List(pl.String)).list.join(" ")
    vectors = read_table(dataset, side.vectors(encoder).file)
    _write_atomic_file(
        vectors.select(pl.col(side.idx).alias(f"{id_field}:token"), vector_text.alias(f"{name}:float_seq")), out, name
    )
    config["load_col"][name] = [id_field, name]
    config.setdefault("additional_feat_suffix", []).append(name)
    config.setdefault(f"alias_of_{side.id}", []).append(id_field)
    config.setdefault("preload_weight", {})[id_field] = name


def _write_atomic_file(table: pl.DataFrame, out: Path, suffix: str) -> None:
    table.write_csv(out / NAME / f"{NAME}.{suffix}", separator="\t", quote_style="never")
