"""Parse Unix times in any usual unit, and dates, into Unix seconds and the nanoseconds past them."""

import re

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import AmbiguousError, TextFormat
from pipeline.sources.tables.values import null_unless

EXPECTED = "a Unix time, or a date with its year in full (source.date_format names any other form)"

# Unix seconds at the start of these years. Between them, a number's magnitude gives its unit.
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800
UNIX_FORMAT = "%s"
NANOSECONDS_PER_SECOND = 10**9
_UNITS_PER_SECOND = (10**3, 10**6, 10**9)
# No shorter text can hold a fraction of a second: it takes nine digits, a decimal mark and one more digit.
_SHORTEST_FRACTIONAL_TIME = 11
# A column that lies wholly in one of these ranges is suspect, because as Unix times it would all be in 1970.
_DATES_AS_NUMBERS = {
    (1900_01_01, 2099_12_31): ("a date", "Read such dates with --set source.date_format=%Y%m%d"),
    (32_874, 73_050): ("a spreadsheet's count of days", "Save the column as dates"),
}

_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
# Dashes are read as slashes. No country writes the month first with points.
_UNAMBIGUOUS_DATES = ("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%B/%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y")
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_DATETIME = (
    r"(?i)^(?<date>.+?)(?:(?:T|,?\s+)(?<clock>[0-9]{1,2}(?::[0-9]{2}){1,2})(?:[.,][0-9]+)?\s*(?<half>[AP]M)?\s*"
    r"(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>[01][0-9]):?(?<minutes>[0-5][0-9])?)?)?$"
)


def seconds(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse Unix times and dates into Unix seconds. A date without a zone is in UTC."""
    date_format = text_format.date_format if text_format.date_format != UNIX_FORMAT else None
    result = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    if date_format:
        result = _parse_format(texts, date_format)
    # Under a format of digits alone, such as %Y%m%d, a number that does not fit it is a mistake.
    if not (date_format and re.fullmatch("(%[YymdHMS])+", date_format)):
        result = result.fill_null(_parse_unix(texts, may_be_dates=not text_format.date_format))
    if len(unparsed := result.is_null().arg_true()):
        result = result.scatter(unparsed, _parse_datetimes(texts.gather(unparsed), text_format, date_format))
    return result


def _parse_unix(texts: pl.Series, may_be_dates: bool) -> pl.Series:
    numbers = texts.cast(pl.Int64, strict=False)
    if numbers.has_nulls():
        # A small number with a fraction is more likely a spreadsheet's count of days.
        whole = texts.str.replace(r"^([0-9]+)[.,]0+$|^([0-9]{9,})[.,][0-9]+$", "${1}${2}")
        numbers = whole.cast(pl.Int64, strict=False)
    return unix_seconds(numbers, may_be_dates)


def unix_seconds(numbers: pl.Series, may_be_dates: bool) -> pl.Series:
    """Convert Unix times to seconds, inferring each one's unit from its magnitude.

    Args:
        numbers: Integers that count seconds, milliseconds, microseconds or nanoseconds.
        may_be_dates: Whether to raise AmbiguousError if they all look like 20240213, or like a spreadsheet's days.
    """
    present = numbers.drop_nulls()
    for (low, high), (meaning, remedy) in _DATES_AS_NUMBERS.items():
        if may_be_dates and len(present) and present.is_between(low, high).all():
            remedy = f"{remedy}, or take them as seconds with --set source.date_format={UNIX_FORMAT}."
            raise AmbiguousError(str(present[0]), f"may be {meaning} or a Unix time", remedy)
    result = null_unless(numbers, numbers.is_between(-_YEAR_2100, _YEAR_2100))
    for per_second in _UNITS_PER_SECOND:
        if result.null_count() > numbers.null_count():
            whole = numbers // per_second
            result = result.fill_null(null_unless(whole, whole.is_between(_YEAR_1990, _YEAR_2100)))
    return result


def nanoseconds(texts: pl.Series, whole_seconds: pl.Series, text_format: TextFormat) -> pl.Series:
    """Return the nanoseconds that `seconds` rounded off when it parsed `texts` into `whole_seconds`."""
    if not (texts.str.len_bytes() >= _SHORTEST_FRACTIONAL_TIME).any():
        return pl.zeros(len(texts), pl.Int32, eager=True)
    numbers, fraction = texts.cast(pl.Int64, strict=False), pl.zeros(len(texts), pl.Int64, eager=True)
    if numbers.has_nulls():
        numbers = texts.str.replace(r"[.,][0-9]+$", "").cast(pl.Int64, strict=False)
        # The decimals follow a Unix time or a clock's seconds, and never a part of a date such as 13.02.2024.
        decimals = texts.str.extract(r"(?:^[0-9]{9,}|[0-9]:[0-9]{2}:[0-9]{2})[.,]([0-9]{1,9})")
        fraction = decimals.str.pad_end(9, "0").cast(pl.Int64).fill_null(0)
    result = unix_nanoseconds(numbers, fraction, whole_seconds)
    if text_format.date_format and "%.f" in text_format.date_format:
        formatted = texts.str.to_datetime(text_format.date_format, time_unit="ns", strict=False)
        result = formatted.dt.nanosecond().cast(pl.Int32).fill_null(result)
    return result


def unix_nanoseconds(numbers: pl.Series, fraction: pl.Series, whole_seconds: pl.Series) -> pl.Series:
    """Return the nanoseconds past the second of Unix times in any unit.

    Args:
        numbers: The whole part of each Unix time, or null for a date.
        fraction: The decimals of each, in billionths of its unit.
        whole_seconds: What each was parsed to, which shows its unit.
    """
    number, billionths, second = pl.col("number"), pl.col("fraction"), pl.col("second")
    in_finer_units = (
        pl.when(number // per_second == second, number != second).then(
            number % per_second * (NANOSECONDS_PER_SECOND // per_second) + billionths // per_second
        )
        for per_second in _UNITS_PER_SECOND
    )
    parts = pl.DataFrame({"number": numbers, "fraction": fraction, "second": whole_seconds})
    return parts.select(pl.coalesce(*in_finer_units, billionths).cast(pl.Int32)).to_series()


def _parse_datetimes(texts: pl.Series, text_format: TextFormat, date_format: str | None) -> pl.Series:
    parts = texts.str.extract_groups(_DATETIME).struct.unnest()
    distinct = parts["date"].drop_nulls().unique(maintain_order=True).alias(texts.name)
    midnight = pl.col("date").replace_strict(distinct, _parse_dates(distinct, text_format, date_format), default=None)
    clock = pl.col("clock").fill_null("0:00") + pl.col("half").fill_null("")
    since_midnight = (
        pl.coalesce(clock.str.to_time(each, strict=False) for each in _TIME_FORMATS).cast(pl.Int64) // 10**9
    )
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    offset = (hours * 3600 + minutes * 60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return parts.select(midnight.cast(pl.Int64) + since_midnight - offset).to_series()


def _parse_dates(texts: pl.Series, text_format: TextFormat, date_format: str | None) -> pl.Series:
    """Return the Unix time at which each date begins."""
    slashed = texts.str.replace_all("-", "/")
    result = _parse_format(texts, date_format) if date_format else _parse_format(slashed, _UNAMBIGUOUS_DATES[0])
    for other_format in _UNAMBIGUOUS_DATES:
        result = result.fill_null(_parse_format(slashed, other_format))
    if date_format:
        return result
    day_first, month_first = _parse_format(slashed, _DAY_FIRST), _parse_format(slashed, _MONTH_FIRST)
    order = text_format.inferred.get(texts.name) or _infer_day_order(texts, day_first, month_first)
    if order:
        text_format.inferred[texts.name] = order
    return result.fill_null(month_first if order == _MONTH_FIRST else day_first)


def _parse_format(texts: pl.Series, date_format: str) -> pl.Series:
    try:
        datetimes = texts.str.to_datetime(date_format, time_unit="ms", strict=False)
    except pl.exceptions.ComputeError:
        raise RecmillError(
            f"source.date_format cannot be {date_format!r}.\nGive the hour and the minute together, and %p with %I."
        ) from None
    # %Y would accept a two-digit year, and read 24 as the year 24.
    return null_unless(datetimes, datetimes.dt.year() >= 1000).dt.epoch("s")


def _infer_day_order(texts: pl.Series, day_first: pl.Series, month_first: pl.Series) -> str | None:
    """Return the date format that the cells imply, or None if both orders give the same dates."""
    only_day_first = texts.filter(day_first.is_not_null() & month_first.is_null())
    only_month_first = texts.filter(month_first.is_not_null() & day_first.is_null())
    differing = texts.filter(day_first != month_first)
    if bool(len(only_day_first)) != bool(len(only_month_first)):
        return _DAY_FIRST if len(only_day_first) else _MONTH_FIRST
    if len(ambiguous := pl.concat([only_month_first, differing])):
        mark = "-" if "-" in ambiguous[0] else "/"
        day, month = (order.replace("/", mark) for order in (_DAY_FIRST, _MONTH_FIRST))
        raise AmbiguousError(
            ambiguous[0],
            "is in a column that does not show whether the day or the month comes first",
            f"Say which, with --set source.date_format={day} or --set source.date_format={month}.",
        )
    return None
