"""Parse Unix times in any usual unit, and dates, into Unix seconds and the nanoseconds past them."""

import re

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import AmbiguousError, TextFormat
from pipeline.sources.tables.values import null_unless

EXPECTED = "a Unix time, or a date with its year in full (source.date_format names any other form)"
# These two values of source.date_format say what a number counts: seconds since 1970, or a spreadsheet's days.
UNIX_FORMAT, DAYS_FORMAT = "%s", "excel"
DAYS_REMEDY = f"Read such dates with --set source.date_format={DAYS_FORMAT}"
NANOSECONDS_PER_SECOND = 10**9

# Unix seconds at the start of these years. Between them, a number's magnitude gives its unit.
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800
_UNITS_PER_SECOND = (10**3, 10**6, 10**9)
# A smaller number would be a time before March 1973.
_MIN_LIKELY_TIME = 10**8
_DAY_1970, _DAY_2100 = 25_569, 73_051
_DATES_AS_NUMBERS = {
    (1900_01_01, 2099_12_31): ("a date", "Read such dates with --set source.date_format=%Y%m%d"),
    (_DAY_1970, _DAY_2100): ("a spreadsheet's count of days", DAYS_REMEDY),
}

# polars reads the commonest forms whole, which is several times faster than taking them apart.
_ISO = ("%F %T%.f", "%FT%T%.f%#z", "%FT%T%.f")
_DAY_FIRST, _MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
# Dashes are read as slashes. No country writes the month first with points.
_UNAMBIGUOUS_DATES = ("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%B/%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p")
_DATETIME = (
    r"(?i)^(?<date>.+?)(?:(?:T|,?\s+)(?<clock>[0-9]{1,2}(?::[0-9]{2}){1,2})(?:[.,][0-9]+)?\s*(?<half>[AP]M)?\s*"
    r"(?:Z|UTC|GMT)?(?<offset>[-+][01][0-9](?::?[0-5][0-9])?)?)?$"
)


def seconds(cells: pl.Series, text_format: TextFormat) -> pl.Series:
    """Return text or typed cells as Unix seconds, with null for an invalid one. A date without a zone is in UTC."""
    if cells.dtype in (pl.Date, pl.Datetime):
        # %Y would accept a two-digit year, and read 24 as the year 24.
        return null_unless(cells.dt.epoch("s").cast(pl.Int64), cells.dt.year().is_between(1000, 9999))
    pattern = text_format.date_format if text_format.date_format not in (UNIX_FORMAT, DAYS_FORMAT) else None
    result = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
    if pattern and not cells.dtype.is_nested():
        result = _parse_format(cells.cast(pl.String).str.replace(r"^([0-9]+)\.0$", "$1"), pattern)
    # Under a format of digits alone, such as %Y%m%d, a number that does not fit it is a mistake.
    if not re.fullmatch("(%[YymdHMS])+", pattern or ""):
        numbers = _numbers(null_unless(cells, result.is_null()) if pattern else cells)
        result = result.fill_null(_numbers_to_seconds(numbers, text_format.date_format))
    if cells.dtype == pl.String and not pattern and result.has_nulls():
        result = result.fill_null(_parse_format(cells, *_ISO))
    if cells.dtype == pl.String and len(unparsed := result.is_null().arg_true()):
        result = result.scatter(unparsed, _parse_datetimes(cells.gather(unparsed), text_format, pattern))
    return result


def nanoseconds(cells: pl.Series, whole_seconds: pl.Series, text_format: TextFormat) -> pl.Series:
    """Return the nanoseconds that `seconds` cut off when it parsed `cells` into `whole_seconds`."""
    if cells.dtype == pl.String and "%.f" in (pattern := text_format.date_format or ""):
        formatted = cells.str.to_datetime(pattern, time_unit="ns", strict=False).dt.nanosecond()
        return formatted.cast(pl.Int32).fill_null(nanoseconds(cells, whole_seconds, TextFormat()))
    if cells.dtype == pl.Datetime:
        return cells.dt.nanosecond().cast(pl.Int32)
    numbers = _numbers(cells)
    if numbers.dtype == pl.Int64 and numbers.equals(whole_seconds):
        return pl.zeros(len(cells), pl.Int32, eager=True)
    billionths = pl.lit(numbers.cast(pl.Decimal(38, 9), strict=False).to_physical())
    start = pl.lit(whole_seconds).cast(pl.Int128) * NANOSECONDS_PER_SECOND
    # Only the number's own unit leaves a remainder of less than a second.
    remainders = [billionths // per_second - start for per_second in (1, *_UNITS_PER_SECOND)]
    if cells.dtype == pl.String:
        decimals = cells.str.extract(r"[0-9]:[0-9]{2}:[0-9]{2}[.,]([0-9]{1,9})")
        remainders.append(pl.lit(decimals.str.pad_end(9, "0").cast(pl.Int64)))
    fractions = (pl.when(each.is_between(0, NANOSECONDS_PER_SECOND - 1)).then(each) for each in remainders)
    return pl.select(pl.coalesce(*fractions, 0).cast(pl.Int32)).to_series()


def is_day_number(text: str) -> bool:
    """Return whether `text` may be a spreadsheet's count of days, with or without a time of day."""
    return bool(_numbers(pl.Series([text])).is_between(_DAY_1970, _DAY_2100).any())


def _numbers(cells: pl.Series) -> pl.Series:
    """Return the cells that are numbers, as Int64 or else as decimals, since floats would lose digits."""
    if cells.dtype.is_float():
        # A float64 holds today's Unix seconds to a microsecond, and its further digits are noise.
        return cells.cast(pl.Float64).cast(pl.String).cast(pl.Decimal(38, 6), strict=False)
    if cells.dtype.is_decimal():
        return cells
    if cells.dtype != pl.String and not cells.dtype.is_integer():
        return pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
    integers = cells.cast(pl.Int64, strict=False)
    if cells.dtype != pl.String or not integers.has_nulls():
        return integers
    decimals = cells.str.extract(r"^([0-9]+[.,][0-9]{1,9})[0-9]*$").str.replace(",", ".")
    return decimals.cast(pl.Decimal(38, 9), strict=False).fill_null(integers.cast(pl.Decimal(38, 9)))


def _numbers_to_seconds(numbers: pl.Series, date_format: str | None) -> pl.Series:
    """Convert Unix times to seconds, inferring each one's unit from its magnitude. Raise if they may be dates."""
    whole = numbers if numbers.dtype == pl.Int64 else numbers.floor().cast(pl.Int64, strict=False)
    # A small number with a fraction is more likely a count of days than of seconds.
    unix = null_unless(whole, (whole >= _MIN_LIKELY_TIME) | (whole == numbers))
    result = null_unless(unix, unix.is_between(-_YEAR_2100, _YEAR_2100))
    for per_second in _UNITS_PER_SECOND:
        if result.null_count() > unix.null_count():
            coarser = unix // per_second
            result = result.fill_null(null_unless(coarser, coarser.is_between(_YEAR_1990, _YEAR_2100)))
    if date_format == DAYS_FORMAT:
        days = null_unless(numbers, whole.is_between(1, _DAY_2100)).cast(pl.Float64)
        from_days = ((days - _DAY_1970) * 86_400).round().cast(pl.Int64)
        return from_days.fill_null(null_unless(result, result >= _MIN_LIKELY_TIME))
    # True Unix times and placeholders such as 0 must not hide the dates among them.
    small = unix.filter(unix.is_between(1000, _MIN_LIKELY_TIME))
    for (low, high), (meaning, remedy) in _DATES_AS_NUMBERS.items():
        if date_format != UNIX_FORMAT and len(small) and small.is_between(low, high).all():
            remedy = f"{remedy}, or take them as seconds with --set source.date_format={UNIX_FORMAT}."
            raise AmbiguousError(str(small[0]), f"may be {meaning} or a Unix time", remedy)
    return result


def _parse_datetimes(texts: pl.Series, text_format: TextFormat, pattern: str | None) -> pl.Series:
    """Parse each distinct date and its time of day apart, since any form of one may come with any of the other."""
    parts = texts.str.extract_groups(_DATETIME).struct.unnest()
    distinct = parts["date"].drop_nulls().unique(maintain_order=True).alias(texts.name)
    midnight = parts["date"].replace_strict(distinct, _parse_dates(distinct, text_format, pattern), default=None)
    clocks = (
        "1970-01-01 " + parts["clock"].fill_null("0:00") + parts["half"].fill_null("") + parts["offset"].fill_null("Z")
    )
    return midnight.cast(pl.Int64) + _parse_format(clocks, *(f"%F {clock}%#z" for clock in _CLOCKS))


def _parse_dates(texts: pl.Series, text_format: TextFormat, pattern: str | None) -> pl.Series:
    """Return the Unix time at which each date begins. Without a pattern, the column must show its order."""
    slashed = texts.str.replace_all("-", "/")
    result = _parse_format(slashed, *_UNAMBIGUOUS_DATES)
    if pattern:
        return _parse_format(texts, pattern).fill_null(result)
    day_first, month_first = _parse_format(slashed, _DAY_FIRST), _parse_format(slashed, _MONTH_FIRST)
    if texts.name not in text_format.inferred:
        only_day_first, only_month_first = (
            day_first.is_not_null() & month_first.is_null(),
            month_first.is_not_null() & day_first.is_null(),
        )
        if only_day_first.any() != only_month_first.any():
            text_format.inferred[texts.name] = _DAY_FIRST if only_day_first.any() else _MONTH_FIRST
        elif len(ambiguous := pl.concat([texts.filter(only_month_first), texts.filter(day_first != month_first)])):
            orders = f"--set source.date_format={_DAY_FIRST} or --set source.date_format={_MONTH_FIRST}"
            remedy = f"Say which, with {orders.replace('/', '-') if '-' in ambiguous[0] else orders}."
            reason = "is in a column that does not show whether the day or the month comes first"
            raise AmbiguousError(ambiguous[0], reason, remedy)
    return result.fill_null(month_first if text_format.inferred.get(texts.name) == _MONTH_FIRST else day_first)


def _parse_format(texts: pl.Series, pattern: str, *other_patterns: str) -> pl.Series:
    """Parse each text into Unix seconds with the first pattern that fits it."""
    try:
        result = seconds(texts.str.to_datetime(pattern, time_unit="ms", strict=False), TextFormat())
    except pl.exceptions.ComputeError:
        raise RecmillError(
            f"source.date_format cannot be {pattern!r}.\nGive the hour and the minute together, and %p with %I."
        ) from None
    return result.fill_null(_parse_format(texts, *other_patterns)) if other_patterns and result.has_nulls() else result
