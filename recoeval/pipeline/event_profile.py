"""The profile of a job's events, on which planning depends: windows, volume and relevance rules."""

from dataclasses import dataclass, replace
from datetime import UTC, date
from functools import partial

import polars as pl

from recoeval.config.ranking import GroundTruthSettings, Settings
from recoeval.diagnostics import Diagnostic
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.gains import FILTER_OPTION_ROLES, RelevanceRule, resolve_relevance_rule
from recoeval.engine.runners.base import Runner
from recoeval.engine.survey import (
    EventSurvey,
    PositiveRange,
    compute_value_ranges,
    find_latest_timestamp,
    survey_events,
)
from recoeval.engine.volume import QUARTER_MICROS, EventVolume
from recoeval.engine.windows import Window, get_next_midnight, resolve_windows, to_epoch_micros
from recoeval.errors import DataError
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.tables import Table
from recoeval.validation.events import diagnose_events, diagnose_leading_zeros, diagnose_volume, validate_event_values
from recoeval.validation.timestamps import (
    has_only_dates,
    has_request_timestamps,
    has_time_column,
    read_quarter_counts,
    validate_lists_have_only_dates,
    validate_time_column,
)
from recoeval.validation.train_overlap import TrainOverlap, diagnose_train_overlap, measure_train_overlap


@dataclass(frozen=True)
class WindowPeriod:
    """One row of the `windows` table. The day counts are None if the events have no timestamps."""

    window: Window
    day_count: int | None = None
    days_with_data: int | None = None


@dataclass(frozen=True)
class EventProfile:
    """What a job knows about its events before it scores any list.

    Attributes:
        windows: The windows that select the ground truth. The first decides.
        periods: The period that the result reports for each window.
        relevance: The definition of a positive in the events table.
        history_relevance: The definition of a positive in the history, which may be the training table.
        seen_relevance: The history events that `--seen drop` removes: `history_relevance` without `min_rating`.
        volume: The event counts over time, or None if the job reads no event timestamps.
        is_holdout: Whether the models were not trained on the windows, which a verdict requires.
        has_history: Whether there is a training table, or an event before a window.
        has_only_dates: Whether the job reads event timestamps, and none has a time of day.
        latest_timestamp: The newest event in epoch microseconds, without outliers. 0 without `horizon`.
        positive_range: The range of gains and ratings in the deciding window.
        train_overlap: The overlap of the training table with the deciding window, or None without that table.
        diagnostics: The findings about the events and the training table.
    """

    windows: list[Window]
    periods: list[WindowPeriod]
    relevance: RelevanceRule
    history_relevance: RelevanceRule
    seen_relevance: RelevanceRule
    volume: EventVolume | None
    is_holdout: bool
    has_history: bool
    has_only_dates: bool
    latest_timestamp: int
    positive_range: PositiveRange
    train_overlap: TrainOverlap | None
    diagnostics: list[Diagnostic]

    def build_windows_table(self) -> pl.DataFrame:
        """Return the result's `windows` table."""
        return pl.DataFrame(
            {
                "window": period.window.name,
                "start": period.window.start and period.window.start.isoformat(),
                "end": period.window.end and period.window.end.isoformat(),
                "days": period.day_count,
                "days_with_data": period.days_with_data,
            }
            for period in self.periods
        )


def is_holdout(settings: Settings, dataset: Dataset) -> bool:
    """Return whether the events are held out: they follow `generated_at`, or are a ready-made test set."""
    if settings.ground_truth.generated_at or dataset.train:
        return True
    return dataset.events is not None and not has_time_column(dataset.events)


def profile_events(settings: Settings, dataset: Dataset, runner: Runner, *, reads_gains: bool = True) -> EventProfile:
    """Survey and validate the events and the training table, and resolve the windows and relevance rules.

    Without `reads_gains`, the pass that fills `EventProfile.positive_range` is omitted.

    Raises:
        DataError: If the events are invalid, or lack the timestamps or the history that an option needs.
        NotReadyError: If a dated window is incomplete.
        UsageError: If the options do not define the positives.
    """
    events = dataset.events
    assert events is not None
    options = settings.ground_truth
    timezone = settings.reading.timezone
    validate_time_column(settings, dataset, events)
    survey = _survey_table(events, options, runner)
    quarters = _add_latest_skipped_event(survey.count_by_quarter(), settings, dataset, events)
    if quarters.is_empty():
        raise DataError(f"{events.label} has no event with both a user and an item, so no user can be scored.")
    validate_event_values(survey, events)
    relevance = _resolve_relevance(events, survey, options)
    diagnostics = diagnose_events(survey, options) + diagnose_leading_zeros(runner.id_rules)

    volume = EventVolume.from_quarters(quarters, timezone) if events.has_role("time") else None
    positive_quarters = survey.count_positives_by_quarter(relevance)
    positive_volume = volume.select_positives(positive_quarters) if volume and positive_quarters is not None else None
    volumes = list(filter(None, [volume, positive_volume]))
    windows = _resolve_event_windows(settings, dataset, volume, runner)
    # The dates of a ready-made test set are irrelevant unless a window selects by them.
    if volume and (not dataset.train or any(window.is_bounded for window in windows)):
        diagnostics += diagnose_volume(volume, positive_volume, windows, options.closed)
    if options.is_dated and not options.allow_partial:
        _validate_readiness(volumes, windows, events, options)

    has_history = bool(dataset.train or (volume and any(map(volume.has_events_before, windows))))
    # A request's history is whatever precedes it, so requests need no event before the window.
    if options.seen == "drop" and not has_history and not (dataset.per_request and volume):
        raise DataError(
            f"`--seen drop` removes the items that users had before the window, but {events.label} has no event before "
            "it. Pass the training events as `--train`, or include them in `--events` and set `--generated-at`."
        )
    if options.drop_cold and not has_history:
        raise DataError(
            f"`--drop-cold` keeps the users or items with an event before the window, but {events.label} has no event "
            "before it. Pass the training events as `--train`, or include them in `--events` and set `--generated-at`."
        )
    history_table = dataset.train or events
    history_survey = _survey_table(dataset.train, options, runner) if dataset.train else survey
    history_options = _drop_inapplicable_filters(options, history_table)
    seen_options = history_options.model_copy(update={"min_rating": None})

    train_overlap = None
    if dataset.train:
        train_overlap = measure_train_overlap(windows[0], relevance, runner)
        diagnostics += diagnose_train_overlap(train_overlap)

    is_date_only = volume is not None and has_only_dates(events, volume.quarters, timezone, runner)
    if options.horizon and dataset.joins_by_request_id:
        message = "The events have request ids, so --horizon has no effect."
        diagnostics.append(Diagnostic("horizon_unused", "events", 1, message))
    elif options.horizon and is_date_only:
        validate_lists_have_only_dates(dataset, timezone, runner)

    return EventProfile(
        windows=windows,
        periods=[_resolve_period(window, volumes, settings, dataset, runner) for window in windows],
        relevance=relevance,
        history_relevance=_resolve_relevance(history_table, history_survey, history_options),
        seen_relevance=_resolve_relevance(history_table, history_survey, seen_options),
        volume=volume,
        is_holdout=is_holdout(settings, dataset),
        has_history=has_history,
        has_only_dates=is_date_only,
        latest_timestamp=_read_latest_timestamp(volume, runner) if options.horizon and volume else 0,
        positive_range=_read_positive_range(events, windows[0], relevance, options, runner)
        if reads_gains
        else PositiveRange(),
        train_overlap=train_overlap,
        diagnostics=diagnostics,
    )


def _survey_table(table: Table, options: GroundTruthSettings, runner: Runner) -> EventSurvey:
    step = "Reading the events" if table.key == "events" else f"Reading {table.label}"
    return EventSurvey.merge_shards(list(runner.map_streaming(partial(survey_events, table.key, options), step)))


def _add_latest_skipped_event(
    quarters: pl.DataFrame, settings: Settings, dataset: Dataset, events: Table
) -> pl.DataFrame:
    """Add the newest event that the reader skipped as too old, if no other event shows that there is a history."""
    if not events.reading.since:
        return quarters
    earliest_start = min(window.bounds_micros[0] for window in resolve_windows(dataset.window_lengths, settings, None))
    if (quarters["quarter"] * QUARTER_MICROS < earliest_start).any():
        return quarters
    timestamp = events.find_latest_skipped_timestamp()
    if timestamp is None:
        return quarters
    quarter = to_epoch_micros(timestamp.replace(tzinfo=UTC)) // QUARTER_MICROS
    return sum_counts([quarters, pl.DataFrame({"quarter": [quarter], "events": [1]})], "events")


def _drop_inapplicable_filters(options: GroundTruthSettings, table: Table) -> GroundTruthSettings:
    """Unset the filters whose column `table` lacks: a training table often holds only the rows that passed them."""
    unset_options = {option: None for option, role in FILTER_OPTION_ROLES.items() if not table.has_role(role)}
    return options.model_copy(update=unset_options)


def _resolve_relevance(table: Table, survey: EventSurvey, options: GroundTruthSettings) -> RelevanceRule:
    roles = [role for role in ("type", "relevance", "rating", "quantity") if table.has_role(role)]
    column_names = {role: table.get_source_column(role) for role in roles}
    return resolve_relevance_rule(options, column_names, survey.event_types, table.label)


def _resolve_event_windows(
    settings: Settings, dataset: Dataset, volume: EventVolume | None, runner: Runner
) -> list[Window]:
    """Position the windows on the events' timestamps or, without those, on the requests' timestamps."""
    if volume:
        return resolve_windows(dataset.window_lengths, settings, volume.newest_day)
    if not has_request_timestamps(dataset):
        return [Window("all", None, None)]
    needs_newest_day = not settings.ground_truth.is_dated and any(length.is_finite for length in dataset.window_lengths)
    newest_day = _read_newest_request_day(dataset, settings.reading.timezone, runner) if needs_newest_day else None
    return resolve_windows(dataset.window_lengths, settings, newest_day)


def _read_newest_request_day(dataset: Dataset, timezone: str, runner: Runner) -> date:
    quarters = sum_counts([read_quarter_counts(table, runner) for table in dataset.recommendations], "events")
    if quarters.is_empty():
        raise DataError(
            f"No list in {dataset.recommendations[0].label} has a timestamp, so `--window` cannot select requests. "
            "Add the timestamps, or pass `--window all`."
        )
    return EventVolume.from_quarters(quarters, timezone).newest_day


def _validate_readiness(
    volumes: list[EventVolume], windows: list[Window], events: Table, options: GroundTruthSettings
) -> None:
    for volume in volumes:
        for window in windows:
            volume.validate_complete(window, events.label, closed_days=options.closed)


def _resolve_period(
    window: Window, volumes: list[EventVolume], settings: Settings, dataset: Dataset, runner: Runner
) -> WindowPeriod:
    """Return the reported period of `window`, from the volume of all events and, if it differs, of the positives."""
    period = window
    if window.start and not window.end:
        # The period ends with the data. A comparison over several dates derives the dates' overlap from this end.
        timezone = settings.reading.timezone
        newest_day = volumes[0].newest_day if volumes else _read_newest_request_day(dataset, timezone, runner)
        period = replace(window, end=max(window.start, get_next_midnight(newest_day, timezone)))
    if not volumes:
        return WindowPeriod(period)
    volume = volumes[0]
    days = volume.list_days(window)
    outage_days = {
        outage.day for subset in volumes for outage in subset.find_outages(window, settings.ground_truth.closed)
    }
    days_with_data = sum(day in volume.daily_counts and day not in outage_days for day in days)
    return WindowPeriod(period, len(days), days_with_data)


def _read_latest_timestamp(volume: EventVolume, runner: Runner) -> int:
    timestamps = runner.map_streaming(
        partial(find_latest_timestamp, volume.quarters["quarter"][-1]), "Finding the newest event"
    )
    return max((timestamp for timestamp in timestamps if timestamp is not None), default=0)


def _read_positive_range(
    events: Table, window: Window, relevance: RelevanceRule, options: GroundTruthSettings, runner: Runner
) -> PositiveRange:
    """Read the range of the gains, and of the ratings unless `min_rating` filters them."""
    with_ratings = events.has_role("rating") and options.min_rating is None
    if not with_ratings and relevance.gain is None:
        return PositiveRange()
    ranges = runner.map_streaming(partial(compute_value_ranges, window, relevance, with_ratings), "Reading gains")
    return PositiveRange.from_ranges(pl.concat(ranges))
