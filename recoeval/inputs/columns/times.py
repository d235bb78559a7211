"""Parses timestamps to microseconds in UTC, with one time format per column of a file.

A pattern fixes how the date is written. The time of day after it is unambiguous, so its form may vary between rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

import polars as pl

from recoeval.errors import DataError, UsageError
from recoeval.inputs.columns.numbers import parse_with_mark
from recoeval.inputs.columns.time_formats import (
    MICROS_PER_UNIT,
    PLAUSIBLE_RANGE,
    UNITS,
    YEAR_LAST,
    adapt_pattern,
    has_time_zone,
    infer_epoch_unit,
    infer_pattern,
    normalize_timestamps,
)
from recoeval.inputs.columns.time_zones import convert_local_to_utc
from recoeval.inputs.columns.values import ColumnQuery, Parser, Reject, is_text, normalize_text, parse_with_fallback

TIMESTAMP = pl.Datetime("us")
ISO_PATTERN = "%Y-%m-%d %H:%M"
_EXCEL_DAYS_BEFORE_1970 = 25_569
_MAX_SHAPE_COUNT = 100
_SAMPLE_SIZE = 200
_ROUNDED_NUMBER = r"^\s*[0-9](?:[.,][0-9]{1,5})?E\+[0-9]{2}\s*$"
_DATE_AND_HOUR_DIGITS = r"^(?:19|20|21)\d\d[01]\d[0-3]\d[0-2]\d$"


def to_utc_literal(moment: datetime) -> pl.Expr:
    """Return `moment` as a literal with the type of the `time` column."""
    return pl.lit(moment.astimezone(UTC).replace(tzinfo=None), TIMESTAMP)


def parse_any_timestamps(values: pl.Series, zone: str, *, day_first: bool) -> pl.Series:
    """Parse each value in the format that it has, with null for the others. For evidence, not for results."""
    text = normalize_timestamps(values)
    timestamps = _parse_by_shape(text, partial(infer_pattern, day_first=day_first), zone)
    for unit in MICROS_PER_UNIT:
        timestamps = timestamps.fill_null(_keep_plausible(_parse_epochs(text, unit, zone)))
    return timestamps


def infer_time_formats(
    samples: Sequence[pl.Series], query_column: ColumnQuery, label: str, time_format: str | None
) -> list[str]:
    """Return the distinct time formats of a column's files, or [] if the column has a temporal type.

    Args:
        samples: The first values of the table, followed by those of any files that may have their own format.
        query_column: Evaluates an expression on the entire column, to find whether the day precedes the month.
        label: The table and column, for messages.
        time_format: The user's format. It does not apply to a file whose values all have another pattern.
    """
    dtype = samples[0].dtype
    if dtype in (pl.Datetime, pl.Date):
        return []
    if not (dtype.is_numeric() or is_text(dtype)):
        raise DataError(f"{label} holds {dtype}, not dates or times. Name the right column with `--column time=NAME`.")
    if time_format and time_format not in UNITS:
        _validate_pattern(time_format)
    formats: list[str] = []
    for sample in samples:
        text = normalize_timestamps(sample.unique(maintain_order=True).head(_SAMPLE_SIZE)).drop_nulls()
        if text.is_empty() or (formats and _parse_formats(text.head(1), formats, "UTC").count()):
            continue
        if time_format and (_parse_formats(text, [time_format], "UTC").count() or not infer_pattern(text[0])):
            formats.append(time_format)
        else:
            formats.append(_infer_format(text, query_column, label))
    return list(dict.fromkeys(formats)) or [time_format or ISO_PATTERN]


def build_time_parser(
    dtype: pl.DataType, formats: Sequence[str], zone: str, *, allow_any_epoch: bool = False, has_epochs: bool = True
) -> Parser:
    """Return the parser of a time column.

    Args:
        dtype: The stored type.
        formats: The result of `infer_time_formats`. The first has a vectorized path.
        zone: The time zone of wall-clock times.
        allow_any_epoch: Whether the user named the unit, so that a number outside `PLAUSIBLE_RANGE` is valid.
        has_epochs: False if the numbers count from another origin, so that their size does not indicate a unit.
    """
    if not formats:
        if getattr(dtype, "time_zone", None):
            return lambda raw, _: _remove_zone(raw)
        return lambda raw, _: convert_local_to_utc(raw.cast(TIMESTAMP), zone)
    time_format = formats[0]

    def parse(raw: pl.Expr, reject: Reject) -> pl.Expr:
        def parse_fallback(values: pl.Series) -> pl.Series:
            values = values.cast(pl.String)
            distinct = values.unique()
            text = normalize_timestamps(distinct)
            timestamps = _parse_formats(text, formats, zone, normalize_text(distinct))
            if allow_any_epoch and time_format in UNITS:
                numbers = _parse_epochs(text, time_format, zone)
                has_other_unit = pl.DataFrame(
                    _keep_plausible(_parse_epochs(text, unit, zone)).alias(unit) for unit in MICROS_PER_UNIT
                ).select(pl.any_horizontal(pl.all().is_not_null()) & has_epochs)
                timestamps = numbers.set(has_other_unit.to_series(), None).zip_with(timestamps.is_null(), timestamps)
            timestamps = values.replace_strict(distinct, timestamps, return_dtype=TIMESTAMP)
            is_rounded = values.str.contains(_ROUNDED_NUMBER)
            reject(
                values.filter(is_rounded),
                "that a spreadsheet has rounded, so the time is lost. Use the file as it was first exported.",
            )
            is_invalid = timestamps.is_null() & normalize_text(values).is_not_null() & ~is_rounded
            reject(values.filter(is_invalid), _describe_rule(time_format, allow_any_epoch))
            return timestamps

        if time_format not in UNITS:
            timestamps = _parse_pattern(raw.cast(pl.String), time_format, zone)
        elif is_text(dtype):
            text = raw.cast(pl.String)
            timestamps = _convert_epochs(pl.when(~text.str.contains("E+", literal=True)).then(text), time_format, zone)
        else:
            timestamps = _convert_epochs(raw, time_format, zone)
        # A two-digit year, or an epoch in another unit, converts without failing but to an implausible time.
        is_valid = timestamps.to_physical().is_between(*PLAUSIBLE_RANGE) if has_epochs else timestamps.is_not_null()
        return parse_with_fallback(
            raw, timestamps, ~is_valid.fill_null(False) & raw.is_not_null(), parse_fallback, TIMESTAMP
        )

    return parse


def has_plausible_epoch(sample: pl.Series, query_column: ColumnQuery, unit: str) -> bool:
    """Return whether any value of a column is an epoch within `PLAUSIBLE_RANGE` in `unit`."""
    micros = _convert_epochs(pl.first().cast(pl.String), unit, "UTC").to_physical()
    has_epoch = micros.is_between(*PLAUSIBLE_RANGE).any()
    return sample.to_frame().select(has_epoch).item() or any(result.item() for _, result in query_column(has_epoch))


def _describe_rule(time_format: str, is_explicit: bool) -> str:
    if time_format not in UNITS:
        return (
            f"that cannot be read as a time in the format {time_format!r}. Write all times one way, or pass "
            "`--time-format`."
        )
    if is_explicit:
        return f"that is no number, or is in another unit than {time_format}. Write all times one way."
    return (
        f"that cannot be read as a time in the column's epoch unit, {time_format}. Write all times one way or, only if "
        f"such a value is from a clock that was never set, pass `--time-format {time_format}`."
    )


def _validate_pattern(pattern: str) -> None:
    cause = "use a pattern such as %d/%m/%Y, or s, ms, us, ns or excel"
    try:
        if "%" in pattern:
            pl.select(_parse_pattern(pl.lit(pl.Series([""])), pattern, "UTC"))
            return
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
    raise UsageError(f"`--time-format` cannot be {pattern!r}: {cause}.")


def _infer_format(text: pl.Series, query_column: ColumnQuery, label: str) -> str:
    """Return the most frequent format among the normalized values `text`."""
    patterns = Counter(map(infer_pattern, text))
    numbers = parse_with_mark(text.filter([infer_pattern(value) is None for value in text]), ".").drop_nulls().sort()
    if 2 * len(numbers) > len(text):
        median = numbers[len(numbers) // 2]
        unit = infer_epoch_unit(median)
        is_plausible = PLAUSIBLE_RANGE[0] < median * MICROS_PER_UNIT[unit] < PLAUSIBLE_RANGE[1]
        if not is_plausible or text.str.contains(_DATE_AND_HOUR_DIGITS).all():
            raise DataError(
                f"{label} holds numbers such as {text[0]}, which may be seconds, days or the digits of a date. Pass "
                "`--time-format` with s, ms, excel (a spreadsheet's serial numbers) or a pattern such as %Y%m%d%H."
            )
        return unit
    pattern = next((pattern for pattern, _ in patterns.most_common() if pattern), ISO_PATTERN)
    if len(patterns) > 1 and any("f" in (other or "") for other in patterns):
        pattern = re.sub(r":%S(\.%\df|%\.f)?", ":%S%.f", pattern)
    if re.match(r"%d.%m", pattern) and not _is_day_first(query_column):
        pattern = re.sub(r"^%d(.)%m", r"%m\1%d", pattern)
    return pattern


def _is_day_first(query_column: ColumnQuery) -> bool:
    """Return whether 03/04/2026 is in April. Each file must show that, since each may come from another system."""
    orders: set[bool] = set()
    for label, dates in query_column(
        pl.first().cast(pl.String).str.extract(r"\b\d\d?[-/.]\d\d?[-/.]\d{4}", 0).unique()
    ):
        first, second = dates.str.extract_groups(YEAR_LAST).struct.unnest().cast(pl.Int32)
        if not (first != second).any():
            continue
        file_orders = {day_first for day_first, days in ((True, first), (False, second)) if (days > 12).any()}
        orders |= file_orders
        if len(orders) > 1 or not file_orders:
            cause = "has both day-first and month-first dates" if len(orders) > 1 else "may be day-first or month-first"
            example = dates.filter(first != second).sort()[0]
            separator = re.sub(r"\d", "", example)[0]
            day_first, month_first = (separator.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")))
            raise DataError(
                f"{label} {cause}, as in {example!r}. "
                f"Pass `--time-format {day_first}` or `--time-format {month_first}`."
            )
    return False not in orders


def _parse_formats(text: pl.Series, formats: Iterable[str], zone: str, verbatim: pl.Series | None = None) -> pl.Series:
    """Parse normalized `text`, or else its `verbatim` form, in the first of `formats` that fits each value."""
    timestamps = pl.Series(dtype=TIMESTAMP).clear(len(text))
    for time_format in formats:
        if time_format in UNITS:
            epochs = _parse_epochs(text, time_format, zone)
            # Zero is the same time in every unit.
            timestamps = timestamps.fill_null(epochs.zip_with(epochs.to_physical() == 0, _keep_plausible(epochs)))
            continue
        for values in (text,) if verbatim is None else (verbatim, text):
            timestamps = timestamps.fill_null(_parse_series(values, time_format, zone))
        unparsed = text.set(timestamps.is_not_null(), None)
        timestamps = timestamps.fill_null(_parse_by_shape(unparsed, partial(adapt_pattern, time_format), zone))
    return timestamps


def _parse_by_shape(text: pl.Series, get_pattern: Callable[[str], str | None], zone: str) -> pl.Series:
    """Parse `text` with the patterns that `get_pattern` returns for one value of each shape of digits and letters."""
    values = text.drop_nulls()
    shapes = values.str.replace_all(r"\d", "0").str.replace_all(r"[A-Za-z]", "a")
    examples = values.filter(shapes.is_first_distinct()).head(_MAX_SHAPE_COUNT)
    timestamps = pl.Series(dtype=TIMESTAMP).clear(len(text))
    for pattern in dict.fromkeys(filter(None, map(get_pattern, examples))):
        timestamps = timestamps.fill_null(_parse_series(text, pattern, zone))
    return timestamps


def _parse_series(text: pl.Series, pattern: str, zone: str) -> pl.Series:
    timestamps = _parse_pattern(pl.first(), pattern, zone)
    # %Y also accepts two digits.
    return text.to_frame().select(pl.when(timestamps.dt.year().is_between(1000, 9999)).then(timestamps)).to_series()


def _parse_pattern(text: pl.Expr, pattern: str, zone: str) -> pl.Expr:
    if pattern.endswith("%H"):
        # Polars parses no hour without a minute.
        return _parse_pattern(text + ":00", pattern + ":%M", zone)
    timestamps = text.str.to_datetime(pattern, time_unit="us", strict=False, cache="%H" not in pattern)
    return timestamps.dt.replace_time_zone(None) if has_time_zone(pattern) else convert_local_to_utc(timestamps, zone)


def _parse_epochs(text: pl.Series, unit: str, zone: str) -> pl.Series:
    numbers = pl.DataFrame({"text": text, "number": parse_with_mark(text, ".")})
    timestamps = pl.coalesce(_convert_epochs(pl.col(name), unit, zone) for name in numbers.columns)
    return numbers.select(pl.when(timestamps.dt.year().is_between(1, 9999)).then(timestamps)).to_series()


def _convert_epochs(raw: pl.Expr, unit: str, zone: str) -> pl.Expr:
    if unit == "ns":
        # A float cannot hold nanoseconds exactly.
        return (raw.cast(pl.Int64, strict=False) // 1000).cast(TIMESTAMP)
    number = raw.cast(pl.Float64, strict=False)
    if unit == "excel":
        seconds = ((number - _EXCEL_DAYS_BEFORE_1970) * 86_400).round().cast(pl.Int64, strict=False)
        return convert_local_to_utc((seconds * 10**6).cast(TIMESTAMP), zone)
    return (number * MICROS_PER_UNIT[unit]).cast(pl.Int64, strict=False).cast(TIMESTAMP)


def _keep_plausible(timestamps: pl.Series) -> pl.Series:
    return timestamps.set(~timestamps.to_physical().is_between(*PLAUSIBLE_RANGE), None)


def _remove_zone(timestamps: pl.Expr) -> pl.Expr:
    return timestamps.dt.convert_time_zone("UTC").dt.replace_time_zone(None).dt.cast_time_unit("us")
