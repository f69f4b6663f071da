"""Read IMDb's tables in the same way from TSV files and from a cinemagoer database."""

from collections.abc import Callable, Sequence

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.catalog import IMDB_DATABASE
from pipeline.stages.imdb import database, tsv
from pipeline.store.stage import BuildContext

Select = Callable[[pl.LazyFrame], pl.LazyFrame]


class ImdbTables:
    """This class reads the IMDb tables among a stage's inputs, by names such as "title.basics"."""

    def __init__(self, context: BuildContext) -> None:
        self._context, self._database = context, context.inputs.get(IMDB_DATABASE)

    def __contains__(self, name: str) -> bool:
        return database.has_table(self._database, name) if self._database else name in self._context.inputs

    def read(self, name: str, columns: Sequence[str], select: Select, ids: pl.Series | None = None) -> pl.DataFrame:
        """Read a table in batches, and keep only what `select` returns.

        Args:
            name: The table's name.
            columns: The columns to read, all as strings.
            select: A query that must treat each row independently.
            ids: The values of the first column that `select` keeps, if known. A database looks them up in its index.
        """
        if self._database:
            return database.read_table(self._database, name, columns, select, ids)
        return tsv.read_table(self._context.inputs[name], columns, select, self._context.out)

    def read_by_id(self, ids: pl.Series, name: str, *columns: str) -> pl.DataFrame:
        """Read the rows whose first column is one of `ids`."""
        wanted = ids.unique().implode()
        return self.read(name, columns, lambda rows: rows.filter(pl.col(columns[0]).is_in(wanted)), ids)

    def parse_integers(self, name: str, texts: pl.Series) -> pl.Series:
        """Parse a column of the table `name` as integers, and raise an error that names any bad value."""
        # pandas writes 1999 as 1999.0 once its column has a gap.
        trimmed = texts.str.strip_chars().str.strip_suffix(".0")
        numbers = trimmed.cast(pl.Int32, strict=False)
        if len(invalid := texts.filter(numbers.is_null() & (trimmed != ""))):
            path = self._database or self._context.inputs[name]
            raise RecmillError(
                f"{path}: {texts.name} {invalid[0][:40]!r} is not a whole number.\nUse IMDb's file as published."
            )
        return numbers
