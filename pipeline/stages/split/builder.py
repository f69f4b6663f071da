"""Choose the kind of split, and write the interactions with their splits."""

from functools import partial

import polars as pl

from pipeline.config.events import EventSettings
from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    OBSERVED,
    POSITION,
    REPEAT,
    SPLIT,
    SPLIT_KIND_KEY,
    TASK_KEY,
    TEST,
    TRAIN,
    USER_IDX,
    VALID,
    WEIGHT,
)
from pipeline.config.task import Task, is_sequential, predicts_lists
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.randomness import generator
from pipeline.stages.split.assignment import assign_splits
from pipeline.stages.split.histories import (
    choose_validation_kind,
    decay_weights,
    sort_histories,
    split_histories,
    split_off_validation,
)
from pipeline.stages.split.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.split.periods import split_by_periods
from pipeline.stages.split.stage import SplitSettings
from pipeline.stages.split.times import has_latest_period
from pipeline.store.stage import BuildContext, StageReport


def build(
    context: BuildContext, split: SplitSettings, seed: int, task: Task = "auto", events: EventSettings | None = None
) -> StageReport:
    """Write the interactions with their split and row id, and report the kind of split that was used.

    Args:
        context: The stage's inputs and output folder.
        split: The recipe's section.
        seed: The recipe's seed.
        task: The recipe's task. It is given only for the list tasks, because the others are all split alike.
        events: The settings of decay and of repeats. They too are given only for the list tasks.
    """
    rows, rng = tables.partitions(context, OBSERVED), generator(seed, "split")
    kind = choose_kind(rows, split, task)
    report, validation_kind = {"kind": kind}, None
    if kind == "given-test" and predicts_lists(task):
        report["validation"] = validation_kind = choose_validation_kind(rows, is_sequential(task))
    if kind.startswith("given") and not split.test:
        rows = without_test_rows(rows, keep_validation=kind == "given" and split.valid > 0)
    if kind == "hash":
        rows = rows.map(partial(split_by_hash, pair_hash=PairHash.from_context(context, split, seed)))
    elif split.has_periods or (split.kind, kind) == ("latest", "time"):
        rows = split_by_periods(rows, split)
        if predicts_lists(task) and split.test and split.test_from and not split.valid_from:
            # As under given-test, all rows before the test are meant for training, and validation only borrows some.
            report["validation"] = kind
    elif validation_kind:
        rows = split_off_validation(rows, validation_kind, split.valid, rng)
    elif kind != "given":
        assign = split_histories if predicts_lists(task) else assign_splits
        rows = assign(rows, split.model_copy(update={"kind": kind}), rng)

    metadata = None
    if events:
        rows = rows.map(_with_weights).map(sort_histories)
        if events.half_life_days:
            rows = decay_weights(rows, events.half_life_days)
        # A model's key covers only the tables that it reads, and how it is trained and measured depends on these.
        metadata = {TASK_KEY: task, SPLIT_KIND_KEY: kind}
        if split.has_periods and "validation" in report:
            metadata["split.validation"] = kind
        if events.repeats is not None:
            metadata["events.repeats"] = str(events.repeats).lower()
    rows = rows.map(lambda partition: partition.with_columns(pl.lit(1).alias(REPEAT)).drop(POSITION, strict=False))
    tables.write_partitions(context, INTERACTIONS, rows, metadata)
    return {"split": report}


def split_by_hash(rows: pl.DataFrame, pair_hash: PairHash) -> pl.DataFrame:
    """Give each row the split to which its pair hashes."""
    positions = pair_hash.splits(rows[USER_IDX], rows[ITEM_IDX])
    return rows.with_columns(pl.Series(SPLIT, SPLIT_NAMES, tables.SPLITS).gather(positions))


def _with_weights(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if WEIGHT in rows.columns else rows.with_columns(pl.lit(1.0).alias(WEIGHT))


def choose_kind(rows: Partitioned[pl.DataFrame], split: SplitSettings, task: Task) -> str:
    """Return the kind of split to use, which is `given` for the source's own."""
    if split.kind == "given-test" and SPLIT not in rows.columns:
        raise RecmillError(
            "split.kind=given-test needs a split column.\n"
            "Add one, name the file of test rows in source.test, or choose another kind."
        )
    if split.kind == "latest":
        if has_latest_period(rows):
            return "time"
        kind = "leave-last-out" if is_sequential(task) else "user-ratio"
        log.warning("split: the rows have no times that tell the latest period, so they are split by %s.", kind)
        return kind
    if split.kind != "auto":
        return split.kind
    if SPLIT not in rows.columns:
        return "leave-last-out" if is_sequential(task) else "user-ratio"
    return "given-test" if predicts_lists(task) and split.valid > 0 and not _has_split(rows, VALID) else "given"


def _has_split(rows: Partitioned[pl.DataFrame], name: str) -> bool:
    return any(rows.map(lambda partition: (partition[SPLIT] == name).any()))


def without_test_rows(rows: Partitioned[pl.DataFrame], keep_validation: bool) -> Partitioned[pl.DataFrame]:
    """Move a source's own test rows to another split, so that `split.test=0` loses no rows.

    With `keep_validation`, they become the validation rows, and those become training rows. In a split by time, the
    test rows are the latest, so training on them would inflate the validation metrics. Otherwise all rows train.
    """
    if keep_validation and not _has_split(rows, TEST):
        return rows
    valid, train = pl.lit(VALID, tables.SPLITS), pl.lit(TRAIN, tables.SPLITS)
    splits = pl.when((pl.col(SPLIT) == TEST) & keep_validation).then(valid).otherwise(train)
    return rows.map(lambda partition: partition.with_columns(splits.alias(SPLIT)))
