"""Evaluate a user's SQL condition on the rows of a table.

polars parses and evaluates the expression. This module finds the columns in it and decides their types, because a
text file has none: `price < 50` reads numbers, and `code like '0%'` reads text, whatever the cells look like. So a
condition means the same on a CSV file as on Parquet, and on every partition of a log.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from pipeline.clock import now
from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import AmbiguousError, Column
from pipeline.sources.tables.condition_columns import BOOLEAN_WORDS, InvalidCellError, Kind, TypedColumns

MAX_CHARACTERS = 100_000
# polars parses and evaluates by recursion, and thousands of operators would overflow its stack.
MAX_OPERATORS = 500

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""\s+|--[^\n]*|/\*.*?\*/|('(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|{_NUMBER}(?!\w)|\w+|[<>=!]=|<>|::|\|\||!?~+\*?|.)""",
    re.DOTALL,
)
_EQUALITIES = {"=", "==", "!=", "<>", "in"}
_COMPARISONS = {*_EQUALITIES, "<", "<=", ">", ">=", "between"}
_TEXT_OPERATORS = {"like", "ilike", "regexp", "rlike", "~", "~*", "!~", "!~*", "||"}
_SYMBOLS = {*_COMPARISONS, *_TEXT_OPERATORS, *"()[],.+-*/%", "::"}
_CLOCKS = {"current_date", "current_timestamp", "now"}
_KEYWORDS = {
    *("and", "or", "xor", "not", "in", "is", "null", "true", "false", "between", "like", "ilike", "regexp", "rlike"),
    *("case", "when", "then", "else", "end", "distinct", "from", "for", "as", "both", "leading", "trailing"),
    *("current_date", "current_timestamp"),
}
# These look at other rows, so their result would depend on how many rows are read at a time.
_AGGREGATES = re.compile(
    r"avg|sum|total|min|max|count|median|first|last|corr|over|unnest|columns|(quantile|std|var|covar)\w*|\w+_agg"
)
_EXPECTED = {"number": "a number", "boolean": "true or false", "time": "a date"}
_EXAMPLE = "Write an SQL condition, with text in single quotes, such as: in_stock and price < 50 and brand <> 'Acme'"


@dataclass(frozen=True)
class _Use:
    """Describes one mention of a column, by what stands beside it."""

    # The index of its token.
    position: int
    name: str
    # What the operator or the other operand needs, or None if the column's own cells decide.
    kind: Kind | None = None
    # The indexes of the constants that it is compared with.
    constants: tuple[int, ...] = ()
    is_equality: bool = False


class Condition:
    """A condition on single rows. It is an expression only, which can read no file and run no statement.

    Args:
        text: The condition. A name with spaces is written in double quotes, or with underscores.
        origin: What messages call it, such as "--where" or "source.where".

    Attributes:
        names: The columns that it names, as it spells them.
        reads_clock: Whether its result depends on when it is evaluated.

    Example:
        >>> table = pl.DataFrame({"In Stock": ["yes", "no", "yes", ""], "price": ["9,50", "3", "50", "1"]})
        >>> Condition("in_stock and price < 50", "--where").holds(TypedColumns(table)).to_list()
        [True, False, False, False]
    """

    def __init__(self, text: str, origin: str) -> None:
        if not isinstance(text, str) or not text.strip():
            raise RecmillError(f"{origin} cannot be {repr(text)[:60]}.\n{_EXAMPLE}")
        self.text, self._origin = text, origin
        self._tokens = [token for token in _TOKEN.findall(text[:MAX_CHARACTERS]) if token]
        # The empty word at the end is what precedes the first token too.
        self._words = [*(token.lower() for token in self._tokens), ""]
        self._check_tokens()
        self._uses = [self._use_at(position) for position in range(len(self._tokens)) if self._is_column(position)]
        self.names = list(dict.fromkeys(use.name for use in self._uses))
        self._clocks = [at for at, word in enumerate(self._words) if word in _CLOCKS and not self._is_column(at)]
        self.reads_clock = bool(self._clocks)
        self._parse(self._tokens)

    def columns_in(self, header: Sequence[str], table: str = "the table") -> list[str]:
        """Return the column of `header` for each of `names`. A missing one is an error that calls the table `table`."""
        found = []
        for name in self.names:
            if (position := Column(name, (name,)).position_in(header)) is None:
                raise RecmillError(
                    f"{self._origin} names the column {name!r}, which {table} does not have.\n"
                    f"Its columns are {', '.join(header[:50])}. Text goes in single quotes, as in brand = 'Acme'."
                    + (" Further columns can come from a file in --items." if self._origin == "--where" else "")
                )
            found.append(header[position])
        return found

    def holds(self, columns: TypedColumns, table: str = "the table") -> pl.Series:
        """Return whether the condition is true of each row. As in SQL, a comparison with null is not true.

        Args:
            columns: The rows, with at least the columns that the condition names.
            table: What messages call the table.
        """
        spelled = dict(zip(self.names, self.columns_in(columns.table.columns, table), strict=True))
        try:
            result = self._evaluate_with_any_kinds(columns, spelled)
        except InvalidCellError as error:
            raise RecmillError(
                f"{self._origin} needs {_EXPECTED[error.kind]} in the column {error.column!r}, but {table} has "
                f"{error.cell[:60]!r} there.\nCorrect or empty that cell, or compare the column with text in quotes."
            ) from None
        except AmbiguousError as error:
            # recommend takes no settings, and reads a table of items with those that the model was trained with.
            remedy = error.remedy + (" Give that to recmill train." if self._origin.startswith("--") else "")
            raise RecmillError(f"{self._origin}: {error.text!r} in {table} {error.reason}.\n{remedy}") from None
        except pl.exceptions.PolarsError as error:
            raise self._error(f"cannot be evaluated ({str(error).splitlines()[0]})") from None
        if result.dtype not in (pl.Boolean, pl.Null):
            raise self._error("is not true or false")
        return result.cast(pl.Boolean).fill_null(False)

    def _evaluate_with_any_kinds(self, columns: TypedColumns, spelled: dict[str, str]) -> pl.Series:
        try:
            return self._evaluate(columns, spelled, None)
        except pl.exceptions.PolarsError:
            # Cells that look like numbers may be what a function takes as text or as a time, as in left(code, 2).
            for kind in ("text", "time"):
                with suppress(pl.exceptions.PolarsError, InvalidCellError, AmbiguousError):
                    return self._evaluate(columns, spelled, kind)
            raise

    def _evaluate(self, columns: TypedColumns, spelled: dict[str, str], default: Kind | None) -> pl.Series:
        """Give each mention a column of its own type, and each constant the type of its column."""
        tokens, typed = list(self._tokens), {}
        for use in self._uses:
            name, constants = spelled[use.name], [self._constant(position) for position in use.constants]
            kind = _choose_kind(use, constants, columns, name, default)
            cells = columns.convert(name, kind) if kind else columns.table[name]
            tokens[use.position] = alias = f"column_{use.position}"
            typed[alias] = cells.fill_null("") if kind == "text" and "" in constants else cells
            for position, constant in zip(use.constants, constants, strict=True):
                tokens[position] = _as_sql(constant, kind) or tokens[position]
        self._set_clock(tokens)
        rows = pl.DataFrame(typed or {"row": pl.arange(0, columns.table.height, eager=True)})
        return rows.with_columns(holds=self._parse(tokens))["holds"]

    def _set_clock(self, tokens: list[str]) -> None:
        """Write the time in UTC, as the columns have it, in place of the functions that would give the local time."""
        for at in self._clocks:
            time = now().replace(tzinfo=None)
            tokens[at] = f"DATE '{time.date()}'" if self._words[at] == "current_date" else f"TIMESTAMP '{time}'"
            if self._words[at + 1 : at + 3] == ["(", ")"]:
                tokens[at + 1 : at + 3] = ["", ""]

    def _parse(self, tokens: Sequence[str]) -> pl.Expr:
        written = list(tokens)
        for use in self._uses:
            # A column may be called what SQL reserves, such as order or user.
            written[use.position] = f"column_{use.position}"
        try:
            # Without the brackets, a last word after a forgotten AND would be taken for an alias.
            return pl.sql_expr(f"({' '.join(written)})")
        except pl.exceptions.PolarsError as error:
            cause = re.sub(r"column_([0-9]+)", lambda match: self._tokens[int(match[1])], str(error).splitlines()[0])
            raise self._error("is not valid SQL" + ("" if cause.startswith("unable") else f" ({cause})")) from None

    def _error(self, problem: str) -> RecmillError:
        shown = self.text if len(self.text) <= 100 else f"{self.text[:100]}..."
        return RecmillError(f"{self._origin} {' '.join(shown.split())!r} {problem}.\n{_EXAMPLE}")

    def _check_tokens(self) -> None:
        operators = sum(word in _SYMBOLS or word in _KEYWORDS for word in self._words if word != ",")
        if len(self.text) > MAX_CHARACTERS or operators > MAX_OPERATORS:
            raise self._error(f"is past the limit of {MAX_CHARACTERS:,} characters and {MAX_OPERATORS} operators")
        depth = 0
        for position, word in enumerate(self._words[:-1]):
            before, after = self._words[position - 1], self._words[position + 1]
            depth += (word == "(") - (word == ")")
            if depth < 0 or (len(word) == 1 and word not in _SYMBOLS and not re.match(r"\w", word)):
                raise self._error(f"has a stray {word}")
            # polars reads the tables of a subquery, files too, while it parses.
            if word == "select" or (word == "from" and before in ("(", "")):
                raise self._error("is a query, but only a condition on the table's own columns is allowed")
            if after == "(" and _AGGREGATES.fullmatch(word):
                raise self._error(f"uses {word}, but a condition sees one row at a time")

    def _word(self, position: int) -> str:
        return self._words[position] if 0 <= position < len(self._words) else ""

    def _is_column(self, position: int) -> bool:
        word, before, after = self._words[position], self._word(position - 1), self._word(position + 1)
        if before in ("as", "::", ".") or after == "(" or word in _KEYWORDS or re.fullmatch(_NUMBER, word):
            return False
        # These are the type in DATE '2024-01-31' and the part in EXTRACT(year FROM added).
        if after.startswith("'") or self._word(position - 2) == "extract":
            return False
        return bool(re.match(r'[\w"`]', word))

    def _use_at(self, position: int) -> _Use:
        token, before = self._tokens[position], self._word(position - 1)
        name = token[1:-1].replace('""', '"') if token[0] in '"`' else token
        at = position + 1 + (self._word(position + 1) == "not")
        after = self._word(at)
        if after in _TEXT_OPERATORS or before == "||":
            return _Use(position, name, "text")
        if after == "is" and self._word(at + 1 + (self._word(at + 1) == "not")) in ("true", "false"):
            return _Use(position, name, "boolean")
        if self._starts_operand(position) and after in ("", "and", "or", "xor", "then", ")"):
            is_bracketed = before == "(" and after == ")" and self._word(at + 1) in _SYMBOLS - {")"}
            return _Use(position, name, None if is_bracketed else "boolean")
        if after in _COMPARISONS and before not in ("+", "-", "*", "/", "%"):
            if self._word(at + 1) in {*_CLOCKS, "date", "timestamp"} and not self._is_column(at + 1):
                return _Use(position, name, "time")
            return _Use(position, name, None, self._constants_after(at), after in _EQUALITIES)
        if before in _COMPARISONS and after not in _SYMBOLS - {")"} and self._is_constant(position - 2):
            is_time = self._word(position - 3) in ("date", "timestamp")
            constants = () if is_time else (position - 2,)
            return _Use(position, name, "time" if is_time else None, constants, before in _EQUALITIES)
        return _Use(position, name, "number" if {before, after} & {"*", "/", "%"} else None)

    def _starts_operand(self, position: int) -> bool:
        """Tell whether a token begins the condition, or an operand of AND, OR, NOT or WHEN."""
        before = self._word(position - 1)
        if before == "(":
            return self._starts_operand(position - 1)
        if before == "and":
            return next((w for w in reversed(self._words[: position - 1]) if w in ("and", "between")), "") != "between"
        return before in ("", "or", "xor", "not", "when")

    def _constants_after(self, operator: int) -> tuple[int, ...]:
        """Return the indexes of the constants after a comparison: one, BETWEEN's two, or IN's list."""
        word, at = self._words[operator], operator + 1 + (self._words[operator] == "in")
        joiner, found = {"in": ",", "between": "and"}.get(word), []
        while self._is_constant(at := at + (self._word(at) == "-")) and self._word(at + 1) not in ("::", "||"):
            found.append(at)
            if self._word(at + 1) != joiner or (word == "between" and len(found) == 2):
                break
            at += 2
        return tuple(found)

    def _is_constant(self, position: int) -> bool:
        word = self._word(position)
        return word.startswith("'") or word in ("true", "false") or bool(re.fullmatch(_NUMBER, word))

    def _constant(self, position: int) -> "_Constant":
        token, word = self._tokens[position], self._words[position]
        if word.startswith("'"):
            return str(token[1:-1]).replace("''", "'")
        return BOOLEAN_WORDS[word] if word in BOOLEAN_WORDS else _Number(token)


@dataclass(frozen=True)
class _Number:
    """Keeps a number as it was written, since 007 may be an id."""

    digits: str


_Constant = str | bool | _Number


def _choose_kind(
    use: _Use, constants: Sequence[_Constant], columns: TypedColumns, name: str, default: Kind | None
) -> Kind | None:
    """Return the kind that a column is read as where it is compared with these constants."""
    dtype = columns.table.schema[name]
    if use.kind or not constants or dtype.is_nested() or dtype in (pl.Time, pl.Duration):
        return use.kind or (None if dtype.is_nested() else default) or columns.kind_of(name)
    if any(isinstance(constant, bool) for constant in constants):
        return "boolean"
    texts = [constant for constant in constants if isinstance(constant, str)]
    kind: Kind = "text"
    if not texts:
        kind = "number"
    elif all(_as_sql(text, "time") for text in texts):
        kind = "time"
    elif all(_as_sql(text, "number") for text in texts):
        # In quotes, '007' is not '7'. But '9' is less than '10'.
        kind = "number" if dtype.is_numeric() or (not use.is_equality and columns.kind_of(name) == "number") else "text"
    elif all(text.lower() in BOOLEAN_WORDS for text in texts):
        kind = "boolean"
    elif not use.is_equality and columns.kind_of(name) != "text" and columns.convert(name, "text").count():
        raise pl.exceptions.InvalidOperationError(f"{texts[0]!r} is neither a number nor a date such as '2024-01-31'")
    # A column of codes may hold both 22423 and 85123A, and no cell is wrong.
    return "text" if use.is_equality and not columns.can_be(name, kind) else kind


def _as_sql(constant: _Constant, kind: Kind | None) -> str | None:
    """Write a constant as one of this kind, or return None if it is none or needs no change."""
    if isinstance(constant, _Number):
        return f"'{constant.digits}'" if kind == "text" else None
    if isinstance(constant, bool):
        return None
    if kind == "number" and re.fullmatch(f"-?{_NUMBER}", constant):
        return constant
    if kind == "boolean" and constant.lower() in BOOLEAN_WORDS:
        return str(BOOLEAN_WORDS[constant.lower()])
    if kind == "time" and re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", constant):
        try:
            time = datetime.fromisoformat(constant)
        except ValueError:
            raise pl.exceptions.InvalidOperationError(f"{constant!r} is no date") from None
        utc = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        return f"TIMESTAMP '{utc}'"
    return None
