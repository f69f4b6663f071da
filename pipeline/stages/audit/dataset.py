"""Go over a dataset's interactions once, partition by partition, and combine what the audit needs to know of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa

from pipeline.config.schema import (
    INTERACTIONS,
    IS_TARGET,
    ITEM_IDX,
    RATING,
    ROW_ID,
    SAMPLED,
    SEEN,
    SIDES,
    SPLIT,
    USER_IDX,
    Side,
)
from pipeline.partitioned import GroupedSums, Partitioned, Workspace, count_by, group_sums, value_counts
from pipeline.stages.audit.files import IS_HELD_OUT, AuditedFiles, AuditedPartition, rows_after_a_later_split
from pipeline.stages.audit.row_checks import ROW_CHECKS, first_held_out_times
from pipeline.stages.parquet_partitions import read_partitions

READ_ERRORS = (OSError, pa.ArrowException, pl.exceptions.PolarsError, KeyError)
# These columns count the observed rows of a user or an item that are in training, and those that are held out.
TRAINING, HELD_OUT = "training", "held_out"


@dataclass(frozen=True)
class Offence:
    """Holds the number of rows that break a rule, and as an example the one that sorts first, if there is any."""

    count: int
    example: pl.DataFrame

    @classmethod
    def of(cls, rows: pl.DataFrame) -> Self:
        """Sum up the offending rows."""
        return cls(rows.height, rows.sort(rows.columns).head(1) if rows.height else rows.clear())

    def __add__(self, other: "Offence") -> "Offence":
        if not (self.count and other.count):
            return self if self.count else other
        return Offence(self.count + other.count, Offence.of(pl.concat([self.example, other.example])).example)


@dataclass
class Findings:
    """Holds what was found in the interactions, of one partition or of several.

    Attributes:
        offences: By the name of each row check, and then by message, the rows that break a rule.
        errors: By the name of a row check or of an attribute below, what kept it from being computed.
        counts: Numbers of rows and of users, under the names that `_count_rows` gives them.
        tables: Tables that add up by their first column: TRAINING and HELD_OUT by user and by item, and the COUNT of
            each rating.
    """

    offences: dict[str, dict[str, Offence]] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    def raise_error_of(self, name: str) -> None:
        """Raise the error that is recorded under this name, if there is one."""
        if name in self.errors:
            raise self.errors[name]


class AuditedDataset(AuditedFiles):
    """This class adds the interactions, as partitions and as totals. A cluster's workers compute them."""

    def __init__(self, files: Mapping[str, Path], manifest: Mapping[str, Any], workspace: Workspace) -> None:
        super().__init__(files, manifest)
        self._workspace = workspace

    @cached_property
    def rows(self) -> Partitioned[pl.DataFrame]:
        """Return all interactions, sampled negatives included."""
        # No partition could see that its users or row ids are another's too, so such a file is read as one.
        return read_partitions(self.files[INTERACTIONS.file], self._workspace, increasing=[ROW_ID])

    @cached_property
    def partitions(self) -> Partitioned[AuditedPartition]:
        """Return the partitions of `rows`, for a further pass over them."""
        return self.rows.map(partial(AuditedPartition, self.files, self.manifest))

    def offences(self, check: str) -> Iterator[tuple[str, Offence]]:
        """Yield what the row check of this name found, if there is one. Raise if it could not be finished."""
        if any(check == each.__name__ for each in ROW_CHECKS):
            yield from self._findings.offences[check].items()
            self._findings.raise_error_of(check)

    @property
    def counts(self) -> Counter[str]:
        """Return the numbers of rows and of users that `_count_rows` names."""
        self._findings.raise_error_of("counts")
        return self._findings.counts

    def totals(self, column: str) -> pl.DataFrame:
        """Return TRAINING and HELD_OUT for each USER_IDX or ITEM_IDX of any row, or the COUNT of each RATING."""
        self._findings.raise_error_of("tables")
        return self._findings.tables[column]

    def held_out_and_cold(self, side: Side) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the indexes of the users or items that have a held-out row, and of those without a training row."""
        held_out = self.totals(side.idx).filter(pl.col(HELD_OUT) > 0)
        return held_out.select(side.idx), held_out.filter(pl.col(TRAINING) == 0).select(side.idx)

    def seen_indexes(self, side: Side) -> pl.DataFrame:
        """Return the distinct users or items of the seen pairs."""
        pairs = read_partitions(self.files[SEEN.file], self._workspace, [side.idx])
        return count_by(pairs, side.idx).select(side.idx)

    @cached_property
    def first_held_out(self) -> pl.DataFrame:
        """Return the `first_held_out_times`: of all rows under `time`, and otherwise of each user."""
        first_times = partial(first_held_out_times, per_user=self.split_kind != "time")
        return first_times(pl.concat(self.rows.map(first_times)))

    @cached_property
    def _findings(self) -> Findings:
        total, sums, users = Findings(), dict[str, GroupedSums](), list[pl.DataFrame]()
        for found in self.partitions.map(_inspect):
            for check, offences in found.offences.items():
                known = total.offences.setdefault(check, {})
                known |= {text: known[text] + own if text in known else own for text, own in offences.items()}
            total.errors |= found.errors
            total.counts.update(found.counts)
            for name, table in found.tables.items():
                # No user is in two partitions.
                (users.append if name == USER_IDX else sums.setdefault(name, GroupedSums(name)).add)(table)
        total.tables = {name: each.total() for name, each in sums.items()}
        if users:
            total.tables[USER_IDX] = pl.concat(users)
        return total


def _inspect(data: AuditedPartition) -> Findings:
    """Run the row checks on a partition, and count its rows. One that fails does not stop the others."""
    found = Findings()

    def attempt(name: str, step: Callable[[], object]) -> None:
        try:
            step()
        except READ_ERRORS as error:
            found.errors[name] = error

    def run_check(check: Callable[[AuditedPartition], Iterator[tuple[str, pl.DataFrame]]]) -> None:
        offences = found.offences[check.__name__] = {}
        offences.update((message, Offence.of(rows)) for message, rows in check(data))

    for check in ROW_CHECKS:
        attempt(check.__name__, partial(run_check, check))
    attempt("counts", lambda: found.counts.update(_count_rows(data)))
    attempt("tables", lambda: found.tables.update(_count_values(data)))
    return found


def _count_rows(data: AuditedPartition) -> dict[str, int]:
    counts = {"rows": data.rows.height, "observed": data.observed.height}
    counts |= {f"observed {name}": count for name, count in value_counts(data.observed, SPLIT).rows()}
    counts["held out"] = data.observed.select(IS_HELD_OUT.sum()).item()
    if not data.has_lists:
        return counts
    is_target = pl.col(IS_TARGET) if IS_TARGET in data.columns else pl.lit(True)
    is_tied = pl.all_horizontal(
        pl.col(name).eq_missing(pl.col(name).shift()) for name in (USER_IDX, *data.time_columns)
    )
    steps = data.rows.select(pl.col(ITEM_IDX).diff().filter(is_tied)).to_series()
    return counts | {
        "repeats": data.repeats.height,
        "held-out targets": data.rows.select((IS_HELD_OUT & is_target).sum()).item(),
        "repeated targets": data.repeated_targets.height,
        # These rows have the user and the time of the row before, and a higher or a lower item.
        "ties": len(steps),
        "rising ties": int((steps > 0).sum()),
        "falling ties": int((steps < 0).sum()),
        "users with a row after a later split": rows_after_a_later_split(data.rows)[USER_IDX].n_unique(),
    }


def _count_values(data: AuditedPartition) -> dict[str, pl.DataFrame]:
    is_observed = ~pl.col(SAMPLED) if SAMPLED in data.columns else pl.lit(True)
    flags = {TRAINING: is_observed & ~IS_HELD_OUT, HELD_OUT: is_observed & IS_HELD_OUT}
    rows = data.rows.select(USER_IDX, ITEM_IDX, **flags)
    found = {side.idx: group_sums(rows.select(side.idx, *flags), side.idx) for side in SIDES}
    return found | ({RATING: value_counts(data.rows, RATING)} if RATING in data.columns else {})
