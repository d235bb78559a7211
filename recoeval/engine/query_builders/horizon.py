"""One query per timed list, answered by the user's events within a horizon after it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, override

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.compiled import (
    PREFETCH_DISTANCE,
    BoolArray,
    Int64Array,
    OutputArray,
    kernel,
    kernel_helper,
    prefetch_element,
)
from recoeval.config.values import Duration
from recoeval.engine.groups import expand_ranges, sort_by_group
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.list_runs import NO_TIMESTAMP
from recoeval.engine.queries import Queries, QueryCollector
from recoeval.engine.query_builders.base import (
    Exclusions,
    GroundTruthSpec,
    Outcomes,
    QuerySet,
    find_timestamps_inside,
    read_events,
)
from recoeval.engine.query_builders.requests import RequestQueryBuilder
from recoeval.engine.shard import Shard
from recoeval.engine.threads import map_in_threads
from recoeval.engine.windows import is_between
from recoeval.errors import DataError
from recoeval.inputs.formats.part import BATCH_ROWS


@kernel_helper
def _count_at_most(sorted_values: Int64Array, limit: int) -> int:
    """Count the values up to `limit`, by a binary search that has no data-dependent branch to mispredict."""
    count = 0
    remaining = len(sorted_values)
    while remaining > 1:
        half = remaining // 2
        count += half * (sorted_values[count + half - 1] <= limit)
        remaining -= half
    return count + (remaining > 0 and sorted_values[count] <= limit)


@kernel
def _find_event_ranges(
    user_starts: Int64Array,
    event_times: Int64Array,
    query_users: Int64Array,
    query_times: Int64Array,
    horizon_micros: int,
    range_starts: OutputArray,
    range_ends: OutputArray,
) -> None:
    """Find each query's range of events, by two binary searches in its user's sorted timestamps.

    Args:
        user_starts: Each user's first index in `event_times`, shape `(user_count + 1,)`.
        event_times: The timestamps, sorted by user and then by time, shape `(event_count,)`.
        query_users: Each query's user index, or -1 to skip the query, shape `(query_count,)`.
        query_times: Each query's timestamp, shape `(query_count,)`.
        horizon_micros: The horizon, or 0 for the events at the user's next timestamp.
        range_starts: Zeros on entry; receives each query's first index in `event_times`.
        range_ends: Zeros on entry; receives each query's end index.
    """
    # A separate loop, so that the cache misses on `user_starts` overlap.
    for query in range(len(query_users)):
        if query_users[query] >= 0:
            range_starts[query] = user_starts[query_users[query]]
            range_ends[query] = user_starts[query_users[query] + 1]
    for query in range(len(query_users)):
        upcoming_query = min(query + PREFETCH_DISTANCE, len(query_users) - 1)
        prefetch_element(event_times, (range_starts[upcoming_query] + range_ends[upcoming_query]) // 2)
        user_start = range_starts[query]
        user_times = event_times[user_start : range_ends[query]]
        start = end = _count_at_most(user_times, query_times[query])
        if start < len(user_times):
            last_time = query_times[query] + horizon_micros if horizon_micros else user_times[start]
            end += _count_at_most(user_times[start:], last_time)
        range_starts[query] = user_start + start
        range_ends[query] = user_start + end


class SortedEvents(NamedTuple):
    """An index of events by user and then by time. `order` holds the original row indices."""

    users: KeyEncoder
    user_starts: Int64Array
    order: Int64Array
    timestamps: Int64Array

    @classmethod
    def from_events(cls, events: pl.DataFrame) -> SortedEvents:
        """Index `events`, which have the encoded columns `user` and `time`."""
        timestamps = events["time"].to_numpy()
        time_order = np.argsort(timestamps, kind="stable")
        users = KeyEncoder()
        user_indices = users.add_keys(events["user"].to_numpy()[time_order])
        user_starts, user_order = sort_by_group(user_indices, len(users))
        order = time_order[user_order]
        return cls(users, user_starts, order, timestamps[order])

    def find_ranges(
        self, user_keys: Int64Array, timestamps: Int64Array, horizon_micros: int, is_selected: BoolArray
    ) -> tuple[Int64Array, Int64Array]:
        """Return the start and end index of each request's later events, which are equal if it is not selected."""
        users = np.where(is_selected, self.users.find_indices(user_keys), -1)
        starts, ends = np.zeros((2, len(users)), np.int64)
        _find_event_ranges(self.user_starts, self.timestamps, users, timestamps, horizon_micros, starts, ends)
        return starts, ends


@dataclass(frozen=True)
class HorizonQueryBuilder(RequestQueryBuilder):
    """One query per timed list, answered by the user's events after the list's timestamp.

    Attributes:
        horizon: How long events count. One that is not finite selects only the user's next event.
        latest_timestamp: The end of the event log in microseconds. A horizon that passes it is unfinished.
    """

    horizon: Duration
    latest_timestamp: int

    @property
    def _horizon_micros(self) -> int:
        return (self.horizon.days * 86_400 + self.horizon.seconds) * 10**6

    @override
    def build_queries(self, shard: Shard, spec: GroundTruthSpec) -> QuerySet:
        events = self.read_later_events(shard, spec)
        collector = QueryCollector(shard, self.key_roles)
        sorted_events = SortedEvents.from_events(events)
        select_lists = partial(self._select_lists, sorted_events)
        timestamps, model_timestamps = self.read_list_timestamps(collector, spec, select_lists)
        if untimed_count := int((timestamps == NO_TIMESTAMP).sum()):
            raise DataError(
                f"{untimed_count:,} requests have no time, which `--horizon` needs. Add their timestamps, or "
                "remove them."
            )
        queries = collector.build_queries(timestamps)
        latest_timestamps = reduce(np.maximum, model_timestamps.values(), timestamps)
        is_unfinished = self.find_unfinished(latest_timestamps)
        is_selected = np.logical_or.reduce([find_timestamps_inside(timestamps, window) for window in spec.windows])

        def find_outcomes(query_times: Int64Array) -> Outcomes:
            query_indices, event_indices = self.join_events(
                shard, sorted_events, queries, query_times, is_selected & ~is_unfinished
            )
            return Outcomes(query_times, query_indices, events.drop("user", "time")[event_indices])

        model_outcomes = {name: find_outcomes(query_times) for name, query_times in model_timestamps.items()}
        return QuerySet(queries, find_outcomes(timestamps), Exclusions(len(collector), is_unfinished), model_outcomes)

    def _select_lists(self, events: SortedEvents, lists: Mapping[str, Int64Array]) -> BoolArray:
        """Select the lists that have an event within the horizon, or may have one."""
        is_unknown: BoolArray = self.find_unfinished(lists["time"]) | (lists["time"] == NO_TIMESTAMP)
        starts, ends = events.find_ranges(lists["user"], lists["time"], self._horizon_micros, ~is_unknown)
        return is_unknown | (ends > starts)

    def read_later_events(self, shard: Shard, spec: GroundTruthSpec) -> pl.DataFrame:
        """Read the events from the start of the windows on, with their users and timestamps."""
        events = read_events(shard, spec, ("user",), is_between(spec.time_range[0], None), with_time=True)
        return events.filter(pl.col("gain") > 0) if "gain" in events and not self.horizon.is_finite else events

    def find_unfinished(self, timestamps: Int64Array) -> BoolArray:
        """Return whether the horizon after each of `timestamps` passes the end of the event log."""
        return (timestamps > self.latest_timestamp - self._horizon_micros) & self.horizon.is_finite

    def join_events(
        self, shard: Shard, events: SortedEvents, queries: Queries, query_times: Int64Array, is_selected: BoolArray
    ) -> tuple[Int64Array, Int64Array]:
        """Return the query index and the event index of each event within the horizon of a selected query."""

        def find_ranges(first_query: int) -> tuple[Int64Array, ...]:
            batch = slice(first_query, first_query + BATCH_ROWS)
            starts, ends = events.find_ranges(
                queries.user_keys[batch], query_times[batch], self._horizon_micros, is_selected[batch]
            )
            non_empty = np.flatnonzero(ends > starts)
            return first_query + non_empty, starts[non_empty], ends[non_empty]

        batches = map_in_threads(find_ranges, range(0, max(1, len(is_selected)), BATCH_ROWS))
        query_indices, starts, ends = map(np.concatenate, zip(*batches, strict=True))
        event_count = int((ends - starts).sum())
        if event_count > max(limits.MAX_HORIZON_EVENTS, 20 * len(is_selected)):
            user_indices = events.users.find_indices(queries.user_keys[query_indices])
            largest_user = events.users.keys[[np.bincount(user_indices, ends - starts).argmax()]]
            raise DataError(
                f"Within `--horizon {self.horizon}`, requests are followed by {event_count:,} events in total, above "
                f"the limit of {limits.MAX_HORIZON_EVENTS:,}. Most are of user "
                f"{shard.id_encoders['user'].decode_keys(largest_user)[0]}. Remove that user if it is a bot, or "
                "shorten the horizon."
            )
        range_indices, sorted_indices = expand_ranges(starts, ends)
        return query_indices[range_indices], events.order[sorted_indices]
