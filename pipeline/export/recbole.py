"""Export a dataset as RecBole's atomic files.

Tokens are indexes and not ids, because RecBole's reader fails on an id such as NA or one with a leading quote.
"""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.config.schema import (
    ATTRIBUTE_IDX,
    FIELD,
    ID_FIELD,
    INTERACTIONS,
    LABEL,
    RATING,
    REPEAT,
    SIDES,
    SPLIT,
    TEST,
    TIMESTAMP,
    TRAIN,
    VALID,
    VALUE,
    VECTOR,
    WEIGHT,
    Side,
)
from pipeline.inspection.tables import list_encoders, read_table
from pipeline.store.artifact import Artifact

# The recipe's name is not used, because RecBole would load its own copy of a dataset called ml-100k.
NAME = "recmill"
SPLITS = [TRAIN, VALID, TEST]

_RUN = f'''\
"""Train RecBole's DeepFM on this export, and print its validation and test metrics."""

import os
from pathlib import Path

# RecBole 1.2 cannot otherwise load the checkpoint that it has just saved.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"

from recbole.quick_start import run_recbole

if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    print(run_recbole("DeepFM", "{NAME}", ["config.yaml"]))
'''


def write(dataset: Artifact, out: Path) -> None:
    """Write the splits, attributes and vectors, with a RecBole config and a script that trains DeepFM.

    Args:
        dataset: A finished dataset. Oversampled rows are written as often as they count.
        out: An empty folder.
    """
    (out / NAME).mkdir()
    rows = read_table(dataset, INTERACTIONS.file)
    target = LABEL if LABEL in rows.columns else RATING
    columns = [*(pl.col(side.idx).alias(f"{side.id}:token") for side in SIDES), pl.col(target).alias(f"{target}:float")]
    if TIMESTAMP in rows.columns:
        columns.append(pl.col(TIMESTAMP).fill_null(0).alias(f"{TIMESTAMP}:float"))
    for split in SPLITS:
        part = rows.filter(pl.col(SPLIT) == split)
        oversampled = pl.int_range(part.height, eager=True).repeat_by(part[REPEAT]).explode()
        _write_atomic_file(part.select(columns)[oversampled], out, f"{split}.inter")

    # A drawn negative has no time, so the column would give the label away to a model that took it for a feature.
    config: dict[str, Any] = {"load_col": {"inter": [*(side.id for side in SIDES), target]}, "numerical_features": []}
    for side in SIDES:
        if kinds := _write_attributes(dataset, side, out):
            config["load_col"][side.name] = [side.id, *kinds]
            config["numerical_features"] += [name for name, kind in kinds.items() if kind == "float"]
        for table in (side.table, side.attributes):
            shutil.copyfile(dataset.path / table.file, out / table.file)
        for encoder in list_encoders(dataset):
            _write_vectors(dataset, side, encoder, out, config)
    if target == RATING:
        # RecBole's models predict labels. Its threshold is inclusive, and the recipe's is exclusive.
        config["threshold"] = {RATING: dataset.manifest["recipe"]["labels"]["threshold"] + 0.001}
    config = {
        "data_path": ".",
        "benchmark_filename": SPLITS,
        "seed": dataset.manifest["recipe"]["seed"] % 2**32,
        **config,
        "train_neg_sample_args": None,
        "eval_args": {"mode": "labeled", "group_by": None},
        "metrics": ["AUC", "LogLoss"],
        "valid_metric": "AUC",
        "show_progress": False,
        **_deepfm_settings(dataset.manifest["splits"][TRAIN]),
    }
    # JSON values are valid YAML, so no YAML library is needed.
    text = "".join(f"{name}: {json.dumps(value)}\n" for name, value in config.items())
    (out / "config.yaml").write_text(text, encoding="utf-8")
    (out / "run.py").write_text(_RUN, encoding="utf-8")


def _deepfm_settings(n_train: int) -> dict[str, Any]:
    """Return the RecBole settings that correspond to recmill's own DeepFM."""
    sizes = {"embedding_size": 64, "mlp_hidden_size": [256], "dropout_prob": 0.0, "train_batch_size": 2048}
    return {**sizes, "learning_rate": 0.001, "weight_decay": 7 / max(n_train, 1), "stopping_step": 2}


def _write_attributes(dataset: Artifact, side: Side, out: Path) -> dict[str, str]:
    """Write one side's attributes, and return the RecBole type of each column."""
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
    if kinds:
        _write_atomic_file(table.sort(side.idx).rename({side.idx: f"{side.id}:token"}), out, side.name)
    return kinds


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
