"""RecBole's atomic files. Tokens are indexes, as its reader would trip over an id such as NA or a leading quote."""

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
from pipeline.inspection.tables import encoders_of, read_table
from pipeline.store.artifact import Artifact

# Not the recipe's: RecBole would take its own copy of a dataset called ml-100k.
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
    (out / NAME).mkdir()
    rows = read_table(dataset, INTERACTIONS.file)
    target = LABEL if LABEL in rows.columns else RATING
    columns = [*(pl.col(side.idx).alias(f"{side.id}:token") for side in SIDES), pl.col(target).alias(f"{target}:float")]
    if TIMESTAMP in rows.columns:
        columns.append(pl.col(TIMESTAMP).fill_null(0).alias(f"{TIMESTAMP}:float"))
    for split in SPLITS:
        part = rows.filter(pl.col(SPLIT) == split)
        _write(
            part.select(columns)[pl.int_range(part.height, eager=True).repeat_by(part[REPEAT]).explode()],
            out,
            f"{split}.inter",
        )

    # A drawn negative has no time, so the column would give the label away to a model that took it for a feature.
    config: dict[str, Any] = {"load_col": {"inter": [*(side.id for side in SIDES), target]}, "numerical_features": []}
    for side in SIDES:
        if kinds := _write_attributes(dataset, side, out):
            config["load_col"][side.name] = [side.id, *kinds]
            config["numerical_features"] += [name for name, kind in kinds.items() if kind == "float"]
        for table in (side.table, side.attributes):
            shutil.copyfile(dataset.path / table.file, out / table.file)
        for encoder in encoders_of(dataset):
            _write_vectors(dataset, side, encoder, out, config)
    if target == RATING:
        # RecBole's models predict labels. Its threshold counts as liked, and the recipe's does not.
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
        **_like_our_deepfm(dataset.manifest["splits"][TRAIN]),
    }
    # JSON's values are YAML too.
    text = "".join(f"{name}: {json.dumps(value)}\n" for name, value in config.items())
    (out / "config.yaml").write_text(text, encoding="utf-8")
    (out / "run.py").write_text(_RUN, encoding="utf-8")


def _like_our_deepfm(n_train: int) -> dict[str, Any]:
    sizes = {"embedding_size": 64, "mlp_hidden_size": [256], "dropout_prob": 0.0, "train_batch_size": 2048}
    return {**sizes, "learning_rate": 0.001, "weight_decay": 7 / max(n_train, 1), "stopping_step": 2}


def _write_attributes(dataset: Artifact, side: Side, out: Path) -> dict[str, str]:
    """Returns each column's kind."""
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
            # Or pandas would read a column with gaps as floats.
            value = pl.format("a{}", ATTRIBUTE_IDX)
        cells = rows.select(side.idx, value.cast(pl.String).alias(f"{name}:{kinds[name]}"))
        table = table.join(cells.group_by(side.idx).agg(pl.all().str.join(" ")), on=side.idx, how="left")
    if kinds:
        _write(table.sort(side.idx).rename({side.idx: f"{side.id}:token"}), out, side.name)
    return kinds


def _write_vectors(dataset: Artifact, side: Side, encoder: str, out: Path, config: dict[str, Any]) -> None:
    """A model gets them from dataset.get_preload_weight(OWNER)."""
    name = f"{side.name}_{encoder}"
    owner, numbers = f"{name}_id", pl.col(VECTOR).arr.to_list().cast(pl.List(pl.String)).list.join(" ")
    vectors = read_table(dataset, side.vectors(encoder).file)
    _write(vectors.select(pl.col(side.idx).alias(f"{owner}:token"), numbers.alias(f"{name}:float_seq")), out, name)
    config["load_col"][name] = [owner, name]
    config.setdefault("additional_feat_suffix", []).append(name)
    config.setdefault(f"alias_of_{side.id}", []).append(owner)
    config.setdefault("preload_weight", {})[owner] = name


def _write(table: pl.DataFrame, out: Path, suffix: str) -> None:
    table.write_csv(out / NAME / f"{NAME}.{suffix}", separator="\t", quote_style="never")
