"""Evaluation windows: half-open time intervals, and their resolution from the options."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from recoeval.config.ranking import Settings
from recoeval.config.values import Duration
from recoeval.errors import UsageError
from recoeval.inputs.columns.times import to_utc_literal

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_MIN_INT64 = -(2**63)
_MAX_INT64 = 2**63 - 1


def is_between(start: datetime | None, end: datetime | None) -> pl.Expr:
    """Return the predicate `start <= time < end`. A bound that is None does not restrict."""
    conditions = []
    if start:
        conditions.append(pl.col("time") >= to_utc_literal(start))
    if end:
        conditions.append(pl.col("time") < to_utc_literal(end))
    return pl.all_horizontal(conditions or [pl.lit(True)])


def to_epoch_micros(timestamp: datetime) -> int:
    """Convert a zone-aware timestamp to microseconds since the Unix epoch."""
    return (timestamp - _EPOCH) // _MICROSECOND


def _format_timestamp(timestamp: datetime) -> str:
    if timestamp.time() == time():
        return timestamp.date().isoformat()
    return timestamp.isoformat(" ", "minutes")


@dataclass(frozen=True)
class Window:
    """The interval `[start, end)` whose events form the ground truth. A bound that is None is unbounded."""

    name: str
    start: datetime | None
    end: datetime | None

    @property
    def is_bounded(self) -> bool:
        """Whether the window has a start or an end."""
        return self.start is not None or self.end is not None

    @property
    def is_inside(self) -> pl.Expr:
        """The predicate for rows whose `time` is in the window."""
        return is_between(self.start, self.end)

    @property
    def is_before(self) -> pl.Expr:
        """The predicate for rows whose `time` precedes the window."""
        return is_between(None, self.start) if self.start else pl.lit(False)

    @property
    def bounds_micros(self) -> tuple[int, int]:
        """The start and end in epoch microseconds, with the int64 limits for missing bounds."""
        start = to_epoch_micros(self.start) if self.start else _MIN_INT64
        end = to_epoch_micros(self.end) if self.end else _MAX_INT64
        return start, end

    @property
    def last_day(self) -> date | None:
        """The last calendar day that the window overlaps, or None if it has no end."""
        return (self.end - _MICROSECOND).date() if self.end else None

    def __str__(self) -> str:
        start = f"from {_format_timestamp(self.start)}" if self.start else "from the first event"
        end = f"until {_format_timestamp(self.end)}" if self.end else "to the last event"
        return f"{self.name} ({start} {end})"


def localize_timestamp(timestamp: date | None, timezone: str) -> datetime | None:
    """Return `timestamp` as an aware datetime in `timezone`. A date becomes its midnight, and None stays None."""
    if timestamp is None:
        return None
    if not isinstance(timestamp, datetime):
        timestamp = datetime.combine(timestamp, time())
    if timestamp.tzinfo:
        return timestamp.astimezone(ZoneInfo(timezone))
    return timestamp.replace(tzinfo=ZoneInfo(timezone))


def get_next_midnight(day: date, timezone: str) -> datetime:
    """Return the midnight at which `day` ends in `timezone`."""
    return datetime.combine(day + timedelta(days=1), time(), ZoneInfo(timezone))


def shift_timestamp(timestamp: datetime, duration: Duration, multiplier: int) -> datetime:
    """Add `multiplier * duration` to an aware timestamp. Days are calendar days, and seconds are elapsed time."""
    # Python's arithmetic on aware datetimes uses wall-clock time, which gives calendar days.
    shifted = timestamp + timedelta(days=multiplier * duration.days)
    if not duration.seconds:
        return shifted
    shifted = shifted.astimezone(UTC) + timedelta(seconds=multiplier * duration.seconds)
    return shifted.astimezone(timestamp.tzinfo)


def resolve_windows(lengths: Sequence[Duration], settings: Settings, newest_day: date | None) -> list[Window]:
    """Return one window per length, positioned by `generated_at` and `as_of`.

    Args:
        lengths: The window lengths, which may be unbounded.
        settings: Provides the two dates and the time zone.
        newest_day: The day of the newest event. Required for a finite length if neither date is set.

    Raises:
        UsageError: If a window includes time before `generated_at`.
    """
    timezone = settings.reading.timezone
    generated_at = localize_timestamp(settings.ground_truth.first_generated_at, timezone)
    as_of = localize_timestamp(settings.ground_truth.as_of, timezone)
    windows = []
    for length in lengths:
        if not length.is_finite:
            window = Window(length.text, generated_at, as_of)
        elif as_of:
            window = Window(length.text, shift_timestamp(as_of, length, -1), as_of)
        elif generated_at:
            window = Window(length.text, generated_at, shift_timestamp(generated_at, length, 1))
        else:
            assert newest_day is not None
            end = get_next_midnight(newest_day, timezone)
            window = Window(length.text, shift_timestamp(end, length, -1), end)
        if generated_at and as_of and (as_of <= generated_at or (window.start or as_of) < generated_at):
            raise UsageError(
                f"The window {window} includes time before `--generated-at {_format_timestamp(generated_at)}`, whose "
                "events the models were trained on. Shorten `--window`, or set a later `--as-of` or omit it."
            )
        windows.append(window)
    return windows
