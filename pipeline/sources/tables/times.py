"""The parser for times: Unix times in any usual unit, and dates, to Unix seconds."""

import re

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import AmbiguousError, Notation
from pipeline.sources.tables.values import kept_where

EXPECTED = "a Unix time, or a date with its year in full (source.date_format names any other form)"

# Unix seconds at the start of these years. Between them, a number's size tells its unit.
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800
_UNIX_FORMAT = "%s"
# As Unix times, these would all be in 1970.
_DATES_AS_NUMBERS = {
    (1900_01_01, 2099_12_31): ("a date", "Read such dates with --set source.date_format=%Y%m%d"),
    (32_874, 73_050): ("a spreadsheet's count of days", "Save the column as dates"),
}

_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
# Dashes are read as slashes. No country writes the month first with points.
_CLEAR_DATES = ("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%B/%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_MOMENT = (
    r"(?i)^(?<date>.+?)(?:(?:T|,?\s+)(?<clock>[0-9]{1,2}(?::[0-9]{2}){1,2})(?:[.,][0-9]+)?\s*(?<half>[AP]M)?\s*"
    r"(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>[01][0-9]):?(?<minutes>[0-5][0-9])?)?)?$"
)


def seconds(texts: pl.Series, notation: Notation) -> pl.Series:
    """A date without a zone is in UTC."""
    form = notation.date_format if notation.date_format != _UNIX_FORMAT else None
    found = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    if form:
        found = _read(texts, form)
    # Under a format of digits alone, such as %Y%m%d, a number that does not fit it is a mistake.
    if not (form and re.fullmatch("(%[YymdHMS])+", form)):
        found = found.fill_null(_unix(texts, may_be_dates=not notation.date_format))
    if len(left := found.is_null().arg_true()):
        found = found.scatter(left, _moments(texts.gather(left), notation, form))
    return found


def _unix(texts: pl.Series, may_be_dates: bool) -> pl.Series:
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.has_nulls():
        # A small number with a fraction is more likely a spreadsheet's count of days.
        whole = texts.str.replace(r"^([0-9]+)[.,]0+$|^([0-9]{9,})[.,][0-9]+$", "${1}${2}")
        numbers = whole.cast(pl.Int64, strict=False)
    given = numbers.drop_nulls()
    for (low, high), (what, remedy) in _DATES_AS_NUMBERS.items():
        if may_be_dates and len(given) and given.is_between(low, high).all():
            remedy = f"{remedy}, or take them as seconds with --set source.date_format={_UNIX_FORMAT}."
            raise AmbiguousError(str(given[0]), f"may be {what} or a Unix time", remedy)
    found = kept_where(numbers, numbers.is_between(-_YEAR_2100, _YEAR_2100))
    for per_second in (10**3, 10**6, 10**9):
        if found.null_count() > numbers.null_count():
            whole = numbers // per_second
            found = found.fill_null(kept_where(whole, whole.is_between(_YEAR_1990, _YEAR_2100)))
    return found


def _moments(texts: pl.Series, notation: Notation, form: str | None) -> pl.Series:
    parts = texts.str.extract_groups(_MOMENT).struct.unnest()
    distinct = parts["date"].drop_nulls().unique(maintain_order=True).alias(texts.name)
    midnight = pl.col("date").replace_strict(distinct, _days(distinct, notation, form), default=None)
    clock = pl.col("clock").fill_null("0:00") + pl.col("half").fill_null("")
    since_midnight = pl.coalesce(clock.str.to_time(each, strict=False) for each in _CLOCKS).cast(pl.Int64) // 10**9
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    offset = (hours * 3600 + minutes * 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return parts.select(midnight.cast(pl.Int64) + since_midnight - offset).to_series()


def _days(texts: pl.Series, notation: Notation, form: str | None) -> pl.Series:
    """The Unix time at which each day begins."""
    slashed = texts.str.replace_all("-", "/")
    found = _read(texts, form) if form else _read(slashed, _CLEAR_DATES[0])
    for clear in _CLEAR_DATES:
        found = found.fill_null(_read(slashed, clear))
    if form:
        return found
    day_first, month_first = _read(slashed, _DAY_FIRST), _read(slashed, _MONTH_FIRST)
    order = notation.shown.get(texts.name) or _order(texts, day_first, month_first)
    if order:
        notation.shown[texts.name] = order
    return found.fill_null(month_first if order == _MONTH_FIRST else day_first)


def _read(texts: pl.Series, form: str) -> pl.Series:
    try:
        moments = texts.str.to_datetime(form, time_unit="ms", strict=False)
    except pl.exceptions.ComputeError:
        raise RecmillError(
            f"source.date_format cannot be {form!r}.\nGive the hour and the minute together, and %p with %I."
        ) from None
    # %Y would take 24 for a year of antiquity.
    return kept_where(moments, moments.dt.year() >= 1000).dt.epoch("s")


def _order(texts: pl.Series, day_first: pl.Series, month_first: pl.Series) -> str | None:
    """None while the dates are the same either way."""
    only_day_first = texts.filter(day_first.is_not_null() & month_first.is_null())
    only_month_first = texts.filter(month_first.is_not_null() & day_first.is_null())
    either = texts.filter(day_first != month_first)
    if bool(len(only_day_first)) != bool(len(only_month_first)):
        return _DAY_FIRST if len(only_day_first) else _MONTH_FIRST
    if len(unclear := pl.concat([only_month_first, either])):
        mark = "-" if "-" in unclear[0] else "/"
        day, month = (order.replace("/", mark) for order in (_DAY_FIRST, _MONTH_FIRST))
        raise AmbiguousError(
            unclear[0],
            "is in a column that does not show whether the day or the month comes first",
            f"Say which, with --set source.date_format={day} or --set source.date_format={month}.",
        )
    return None
