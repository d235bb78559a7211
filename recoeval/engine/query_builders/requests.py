"""One query per request: the rules that all requests share, and the join by request id."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import override

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.id_encoder import fill_null_keys
from recoeval.engine.list_runs import NO_TIMESTAMP, ListSelector
from recoeval.engine.queries import Queries, QueryCollector
from recoeval.engine.query_builders.base import (
    Exclusions,
    GroundTruthSpec,
    Outcomes,
    QueryBuilder,
    QuerySet,
    find_timestamps_inside,
    read_events,
)
from recoeval.engine.shard import Shard
from recoeval.engine.windows import Window
from recoeval.errors import DataError

DAY_MICROS = 86_400 * 10**6
# The clocks of a client and a server differ, so an event may be stamped slightly before its request.
_CLOCK_TOLERANCE_MICROS = 60 * 10**6


@dataclass(frozen=True)
class RequestQueryBuilder(QueryBuilder):
    """Base class of queries that have a timestamp. A window selects requests, with all their outcomes.

    Attributes:
        key_roles: The roles whose values identify a request.
        has_only_dates: Whether the events are stamped with dates, so that their order within a day is unknown.
    """

    key_roles: tuple[str, ...]
    has_only_dates: bool

    @override
    def find_window_queries(self, query_set: QuerySet, window: Window) -> BoolArray:
        return find_timestamps_inside(query_set.queries.timestamps, window) & ~query_set.exclusions.is_unfinished

    @override
    def find_window_events(self, outcomes: Outcomes, window: Window, is_in_window: BoolArray) -> BoolArray:
        return is_in_window[outcomes.query_indices]

    @override
    def find_seen_items(
        self,
        shard: Shard,
        spec: GroundTruthSpec,
        queries: Queries,
        outcomes: Outcomes,
        window_start: datetime | None,
        is_selected: BoolArray,
    ) -> tuple[Int64Array, Int64Array]:
        """Return the items that each request's user had up to the request's timestamp, or in the training table."""
        if "time" not in shard.frames["events"].collect_schema():
            return super().find_seen_items(shard, spec, queries, outcomes, window_start, is_selected)
        has_timestamp = outcomes.timestamps != NO_TIMESTAMP
        query_indices = np.flatnonzero(is_selected & has_timestamp)
        requests = pl.DataFrame(
            {
                "query": query_indices,
                "user": queries.user_keys[query_indices],
                "latest_time": outcomes.timestamps[query_indices] - self._get_history_lag(),
            }
        )
        # With a training table, `seen_relevance` describes that table's columns and not those of the events.
        relevance = spec.relevance if "train" in shard.frames or not spec.seen_relevance else spec.seen_relevance
        seen = _join_earlier_items(shard, relevance, requests)
        if "time" in outcomes.events:
            # A request's own outcome may carry the request's timestamp, and is not history.
            request_events = outcomes.events.select("item", "time", query=outcomes.query_indices)
            seen = seen.join(request_events, on=["query", "item", "time"], how="anti")
        seen_queries, seen_items = seen["query"].to_numpy(), seen["item"].to_numpy()
        if "train" not in shard.frames:
            return seen_queries, seen_items
        train_queries, train_items = super().find_seen_items(shard, spec, queries, outcomes, window_start, is_selected)
        return np.append(seen_queries, train_queries), np.append(seen_items, train_items)

    def _get_history_lag(self) -> int:
        """Return how many microseconds an event's timestamp must precede a request to be surely earlier."""
        return 0

    def read_list_timestamps(
        self, collector: QueryCollector, spec: GroundTruthSpec, select: ListSelector = lambda _: False
    ) -> tuple[Int64Array, dict[str, Int64Array]]:
        """Read the lists of `spec.list_tables` into `collector`.

        Most requests have no event. Such a request needs no query, unless a window must not count it or `select`
        selects it.

        Returns:
            Each query's earliest list timestamp, and the timestamps of each model that has a later one for any
            query. All arrays have the shape `(query_count,)`.
        """

        def select_lists(lists: Mapping[str, Int64Array]) -> BoolArray | bool:
            is_selected = spec.includes_all_lists or select(lists)
            if "time" in lists and spec.has_bounded_window:
                for window in spec.windows:
                    is_selected = is_selected | ~find_timestamps_inside(lists["time"], window)
            return is_selected

        by_model = collector.read_lists(spec.list_tables, spec.list_fields, select_lists)
        if not by_model:
            return np.full(len(collector), NO_TIMESTAMP), {}
        earliest = reduce(np.minimum, by_model.values())
        filled = {
            name: np.where(times == NO_TIMESTAMP, earliest, times)
            for name, times in by_model.items()
            if times is not earliest
        }
        return earliest, {name: times for name, times in filled.items() if not np.array_equal(times, earliest)}


def _join_earlier_items(shard: Shard, relevance: RelevanceRule, requests: pl.DataFrame) -> pl.DataFrame:
    """Return the `query`, `item` and first `time` of each item that a request's user had by its `latest_time`."""
    rows = shard.frames["events"].filter(relevance.is_positive)
    events = shard.read_encoded("events", rows, ["user", "item"], {"time": pl.col("time").to_physical()})
    first_events = events.group_by("user", "item").agg(pl.min("time"))
    user_sizes = requests.group_by("user").len("requests").join(first_events.group_by("user").len("items"), on="user")
    user_sizes = user_sizes.select("user", pairs=pl.col("requests").cast(pl.Int64) * pl.col("items"))
    pair_count = int(user_sizes["pairs"].sum())
    if pair_count > max(limits.MAX_SEEN_PAIRS, 200 * requests.height):
        largest_user = shard.id_encoders["user"].decode_keys(user_sizes.top_k(1, by="pairs")["user"].to_numpy())[0]
        raise DataError(
            f"`--seen drop` would compare requests with {pair_count:,} earlier items in total, above the limit of "
            f"{limits.MAX_SEEN_PAIRS:,}. User {largest_user} has the most. Remove that user if it is a bot."
        )
    pairs = requests.lazy().join(first_events.lazy(), on="user").filter(pl.col("time") <= pl.col("latest_time"))
    return pairs.select("query", "item", "time").collect()


@dataclass(frozen=True)
class RequestIdQueryBuilder(RequestQueryBuilder):
    """One query per request id, answered by the events that carry that id."""

    @override
    def build_queries(self, shard: Shard, spec: GroundTruthSpec) -> QuerySet:
        roles = tuple(dict.fromkeys(["user", *self.key_roles]))
        with_time = "events" in shard.frames and "time" in shard.frames["events"].collect_schema()
        # An event that is not a positive still shows that its request exists, and when it was made.
        events = read_events(shard, spec, roles, pl.lit(True), with_time=with_time, keep_all=True)
        collector = QueryCollector(shard, self.key_roles)
        query_indices = collector.add_rows(events)
        logged_query_count = len(collector)
        list_timestamps, model_timestamps = self.read_list_timestamps(collector, spec)
        event_timestamps = collector.compute_earliest_timestamps(query_indices, events)

        def fill_timestamps(timestamps: Int64Array) -> Int64Array:
            return np.where(timestamps == NO_TIMESTAMP, event_timestamps, timestamps)

        logged = _drop_non_positives(Outcomes(event_timestamps, query_indices, events.drop(roles)), spec)
        outcomes = self._drop_early_events(logged, fill_timestamps(list_timestamps))
        model_outcomes = {
            name: self._drop_early_events(logged, fill_timestamps(timestamps))
            for name, timestamps in model_timestamps.items()
        }
        kept_count = min(kept.events.height for kept in (outcomes, *model_outcomes.values()))
        is_unfinished = np.zeros(len(collector), np.bool_)
        exclusions = Exclusions(logged_query_count, is_unfinished, logged.events.height - kept_count)
        return QuerySet(collector.build_queries(outcomes.timestamps), outcomes, exclusions, model_outcomes)

    @override
    def _get_history_lag(self) -> int:
        return DAY_MICROS if self.has_only_dates else 0

    def _drop_early_events(self, outcomes: Outcomes, timestamps: Int64Array) -> Outcomes:
        """Return `outcomes` for requests made at `timestamps`, without the events that precede their request."""
        outcomes = outcomes._replace(timestamps=timestamps)
        if "time" not in outcomes.events:
            return outcomes
        tolerance = DAY_MICROS - 1 if self.has_only_dates else _CLOCK_TOLERANCE_MICROS
        event_times = fill_null_keys(outcomes.events["time"], NO_TIMESTAMP)
        return outcomes.select_events(event_times >= timestamps[outcomes.query_indices] - tolerance)


def _drop_non_positives(outcomes: Outcomes, spec: GroundTruthSpec) -> Outcomes:
    if spec.keeps_judged or "gain" not in outcomes.events:
        return outcomes
    positives = outcomes.select_events(outcomes.events["gain"].to_numpy() > 0)
    return positives._replace(events=positives.events.drop("gain")) if spec.relevance.gain is None else positives
