from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from recoeval.inputs.columns.time_zones import convert_local_to_utc


def convert_with_polars(wall_times, zone):
    frame = pl.DataFrame({"time": wall_times}, schema={"time": pl.Datetime("us")})
    return frame.select(convert_local_to_utc(pl.col("time"), zone))["time"].to_list()


def convert_with_zoneinfo(wall_times, zone):
    return [time and time.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC).replace(tzinfo=None) for time in wall_times]


# The last three change their clocks at midnight, by half an hour, and by an entire day.
@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"]
)
def test_year_of_wall_times_equals_zoneinfo(zone):
    wall_times = [None, *(datetime(2011, 1, 9) + timedelta(minutes=25 * step) for step in range(21_000))]
    assert convert_with_polars(wall_times, zone) == convert_with_zoneinfo(wall_times, zone)


@pytest.mark.parametrize("wall_times", [[], [None], [datetime(1969, 12, 31, 23), datetime(2026, 3, 29, 2, 30)]])
def test_empty_or_sparse_batch_equals_zoneinfo(wall_times):
    assert convert_with_polars(wall_times, "Europe/Berlin") == convert_with_zoneinfo(wall_times, "Europe/Berlin")
