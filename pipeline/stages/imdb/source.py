"""IMDb's tables as a stage sees them, whether its inputs are TSV files or a cinemagoer database."""

from collections.abc import Callable, Sequence

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.catalog import IMDB_DATABASE
from pipeline.stages.imdb import database, tsv
from pipeline.store.stage import BuildContext

Select = Callable[[pl.LazyFrame], pl.LazyFrame]


class ImdbTables:
    def __init__(self, context: BuildContext) -> None:
        self._job, self._database = context, context.inputs.get(IMDB_DATABASE)

    def __contains__(self, name: str) -> bool:
        return database.has_table(self._database, name) if self._database else name in self._job.inputs

    def selection(
        self, name: str, columns: Sequence[str], select: Select, ids: pl.Series | None = None
    ) -> pl.DataFrame:
        """What `select` keeps of the `columns`, which are all text. It must treat each row on its own."""
        if self._database:
            return database.read_selection(self._database, name, columns, select, ids)
        return tsv.read_selection(self._job.inputs[name], columns, select, self._job.out)

    def rows_about(self, ids: pl.Series, name: str, *columns: str) -> pl.DataFrame:
        """The rows whose first column is one of `ids`."""
        wanted = ids.unique().implode()
        return self.selection(name, columns, lambda rows: rows.filter(pl.col(columns[0]).is_in(wanted)), ids)

    def whole_numbers(self, name: str, texts: pl.Series) -> pl.Series:
        # pandas writes 1999 as 1999.0 once its column has a gap.
        trimmed = texts.str.strip_chars().str.strip_suffix(".0")
        numbers = trimmed.cast(pl.Int32, strict=False)
        if len(unread := texts.filter(numbers.is_null() & (trimmed != ""))):
            raise RecmillError(
                f"{self._database or self._job.inputs[name]}: {texts.name} {unread[0][:40]!r} is not a whole number.\n"
                "Use IMDb's file as published."
            )
        return numbers
