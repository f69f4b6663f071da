"""Choose the kind of split, and write the interactions with their splits."""

import polars as pl

from pipeline.config.events import EventSettings
from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    OBSERVED,
    REPEAT,
    ROW_ID,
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
from pipeline.stages.split.periods import has_latest_period, split_by_periods
from pipeline.stages.split.stage import SplitSettings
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
    rows, rng = tables.read(context, OBSERVED), generator(seed, "split")
    kind = choose_kind(rows, split, task)
    report, validation_kind = {"kind": kind}, None
    if kind == "given-test" and predicts_lists(task):
        report["validation"] = validation_kind = choose_validation_kind(rows, is_sequential(task))
    if kind.startswith("given") and not split.test:
        rows = without_test_rows(rows, keep_validation=kind == "given" and split.valid > 0)
    if kind == "hash":
        positions = PairHash.from_context(context, split, seed).splits(rows[USER_IDX], rows[ITEM_IDX])
        rows = rows.with_columns(pl.Series(SPLIT, SPLIT_NAMES, tables.SPLITS).gather(positions))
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
        rows = sort_histories(rows if WEIGHT in rows.columns else rows.with_columns(pl.lit(1.0).alias(WEIGHT)))
        if events.half_life_days:
            rows = decay_weights(rows, events.half_life_days)
        # A model's key covers only the tables that it reads, and how it is trained and measured depends on these.
        metadata = {TASK_KEY: task, SPLIT_KIND_KEY: kind}
        if split.has_periods and "validation" in report:
            metadata["split.validation"] = kind
        if events.repeats is not None:
            metadata["events.repeats"] = str(events.repeats).lower()
    tables.write(context, INTERACTIONS, rows.with_columns(pl.lit(1).alias(REPEAT)).with_row_index(ROW_ID), metadata)
    return {"split": report}


def choose_kind(rows: pl.DataFrame, split: SplitSettings, task: Task) -> str:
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
    lacks_validation = split.valid > 0 and not (rows[SPLIT] == VALID).any()
    return "given-test" if predicts_lists(task) and lacks_validation else "given"


def without_test_rows(rows: pl.DataFrame, keep_validation: bool) -> pl.DataFrame:
    """Move a source's own test rows to another split, so that `split.test=0` loses no rows.

    With `keep_validation`, they become the validation rows, and those become training rows. In a split by time, the
    test rows are the latest, so training on them would inflate the validation metrics. Otherwise all rows train.
    """
    is_test = pl.col(SPLIT) == TEST
    if keep_validation and not rows.select(is_test.any()).item():
        return rows
    valid, train = pl.lit(VALID, tables.SPLITS), pl.lit(TRAIN, tables.SPLITS)
    return rows.with_columns(pl.when(is_test & keep_validation).then(valid).otherwise(train).alias(SPLIT))
