"""Validation that the inputs have the timestamps that the time options need."""

from functools import partial

import polars as pl

from recoeval.config.ranking import Settings
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.runners.base import Runner
from recoeval.engine.survey import count_rows_by_quarter, has_time_within_quarter
from recoeval.engine.volume import build_quarter_start
from recoeval.errors import DataError, format_values
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.tables import Table


def has_time_column(table: Table) -> bool:
    """Return whether `table` has a time column, even if the job does not read it."""
    return table.has_role("time") or "time" in table.unread


def has_request_timestamps(dataset: Dataset) -> bool:
    """Return whether events can be selected by the timestamps of the requests to which they are joined."""
    return dataset.joins_by_request_id and all(table.has_role("time") for table in dataset.recommendations)


def validate_time_column(settings: Settings, dataset: Dataset, events: Table) -> None:
    """Raise `DataError` if an option selects by time and no input has the timestamps for it.

    Beside `--window all` or `--train`, `--generated-at` needs no timestamps: it then only dates the models.
    """
    if has_time_column(events):
        return
    options = settings.ground_truth
    # TREC judgements never have timestamps, so the default window length does not apply to them.
    lengths = options.window if events.raw.format == "trec" else dataset.window_lengths
    name_column = "the column with `--column time=NAME`."
    if options.horizon and not dataset.joins_by_request_id:
        problem = "`--horizon` cannot select the events that follow a list"
        fix = f"Name {name_column}"
    elif has_request_timestamps(dataset):
        return
    elif options.as_of:
        problem = "`--as-of` cannot select events"
        fix = f"If it is a ready-made test set, pass `--window all` and omit `--as-of`. Otherwise name {name_column}"
    elif any(length.is_finite for length in lengths):
        problem = "events cannot be selected by window"
        fix = f"If it is a ready-made test set, pass `--window all`. Otherwise name {name_column}"
    elif options.generated_at and not options.window and not dataset.train:
        problem = "`--generated-at` cannot select events"
        fix = f"If it has no event from before that date, pass `--window all`. Otherwise name {name_column}"
    else:
        return
    columns = format_values(events.reading.layout.visible)
    raise DataError(f"{events.label} has no time column, so {problem}. Its columns are: {columns}. {fix}")


def read_quarter_counts(table: Table, runner: Runner) -> pl.DataFrame:
    """Return the number of rows of `table` in each `quarter`, in a column named `events`."""
    return sum_counts(runner.map_streaming(partial(count_rows_by_quarter, table.key), "Reading timestamps"), "events")


def has_only_dates(table: Table, quarters: pl.DataFrame, timezone: str, runner: Runner) -> bool:
    """Return whether every timestamp of `table` is a midnight, either all in `timezone` or all in UTC.

    The table is read only if its non-empty `quarters` all start at a midnight.
    """
    start = build_quarter_start()
    previous_instant = start - pl.duration(microseconds=1)

    def is_always_midnight(zone: str) -> bool:
        # Compare dates, not clock times: a daylight-saving change can start a day at 01:00.
        starts_day = start.dt.convert_time_zone(zone).dt.date() != previous_instant.dt.convert_time_zone(zone).dt.date()
        return bool(quarters.select(starts_day.all()).item())

    if not any(map(is_always_midnight, {timezone, "UTC"})):
        return False
    return not any(runner.map_streaming(partial(has_time_within_quarter, table.key), "Reading timestamps"))


def validate_lists_have_only_dates(dataset: Dataset, timezone: str, runner: Runner) -> None:
    """Raise `DataError` if a list has a time of day. Call this for `--horizon` on events that have only dates.

    Such events would be read as midnight, so those that follow a list on the same day would be taken to precede it.
    """
    events = dataset.events
    assert events is not None
    for table in dataset.recommendations:
        if table.has_role("time") and not has_only_dates(table, read_quarter_counts(table, runner), timezone, runner):
            raise DataError(
                f"{events.label}: {events.get_source_column('time')!r} has only dates, but the lists in {table.label} "
                "have times of day, so `--horizon` cannot determine which events follow a list. Name a column with "
                "times of day with `--column events.time=NAME`, or add the request id to both tables."
            )
