"""Converts wall-clock times to UTC."""

from functools import partial
from typing import cast

import polars as pl

_DAY_MICROS = 86_400 * 10**6


def convert_local_to_utc(wall_times: pl.Expr, zone: str) -> pl.Expr:
    """Convert wall-clock times in `zone`. A time that a clock change skips or repeats takes the earlier offset."""
    if zone == "UTC":
        return wall_times
    return wall_times.map_batches(partial(_convert_by_day, zone), pl.Datetime("us"), is_elementwise=True)


def _convert_by_day(zone: str, wall_times: pl.Series) -> pl.Series:
    """Convert a batch with one offset for each day without a clock change, since looking up an offset is slow."""
    micros = wall_times.to_physical()
    days = micros // _DAY_MICROS
    first_day, last_day = cast(int | None, days.min()), cast(int, days.max())
    if first_day is None or last_day - first_day >= len(wall_times):
        return _convert_exactly(zone, wall_times)
    midnights = pl.int_range(first_day, last_day + 2, eager=True) * _DAY_MICROS
    offsets = midnights - _convert_exactly(zone, midnights.cast(wall_times.dtype)).to_physical()
    constant_offsets = offsets.set(offsets.ne_missing(offsets.shift(-1)), None)
    utc_times = (micros - constant_offsets.gather(days - first_day)).cast(wall_times.dtype)
    if utc_times.null_count() == wall_times.null_count():
        return utc_times
    rows = utc_times.is_null().arg_true()
    return utc_times.scatter(rows, _convert_exactly(zone, wall_times.gather(rows)))


def _convert_exactly(zone: str, wall_times: pl.Series) -> pl.Series:
    def convert_existing(times: pl.Expr) -> pl.Expr:
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").dt.convert_time_zone("UTC")

    one_day = pl.duration(hours=24)
    utc_times = pl.coalesce(convert_existing(pl.first()), convert_existing(pl.first() - one_day) + one_day)
    return wall_times.to_frame().select(utc_times.dt.replace_time_zone(None)).to_series()
