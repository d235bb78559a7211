"""The `QueryBuilder` interface, and the values that it takes and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import polars as pl

from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.groups import Pairs
from recoeval.engine.history import UserHistory
from recoeval.engine.queries import Queries
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.windows import Window


@dataclass(frozen=True, eq=False)
class GroundTruthSpec:
    """Which events form the ground truth, and what is kept of them.

    Attributes:
        windows: The evaluation windows. The first one decides the verdict.
        relevance: Which events are positives, and their gains.
        seen_relevance: Which earlier events make an item seen, or None if seen items are kept.
        keeps_judged: Whether events that are not positives are kept too, for metrics such as bpref.
        keeps_values: Whether to sum the `value` field of the events for each positive.
        list_tables: The recommendations to read for their keys, timestamps and attributes.
        includes_all_lists: Whether every list of `list_tables` is a query, even without an event.
        event_fields: The attribute fields of the event log to keep for each positive.
        list_fields: The attribute fields of `list_tables` to keep for each query.
        drops_cold_users: Whether a user without an event before a window has no positives in it.
        known_items: For each window, the canonical ids of the only items that can be positives. Empty if all can.
    """

    windows: list[Window]
    relevance: RelevanceRule
    seen_relevance: RelevanceRule | None = None
    keeps_judged: bool = False
    list_tables: tuple[ModelTable, ...] = ()
    includes_all_lists: bool = False
    event_fields: tuple[str, ...] = ()
    list_fields: tuple[str, ...] = ()
    drops_cold_users: bool = False
    known_items: tuple[pl.Series, ...] = ()
    keeps_values: bool = False

    @property
    def has_bounded_window(self) -> bool:
        """Whether any window has a start or an end."""
        return any(window.is_bounded for window in self.windows)

    @property
    def time_range(self) -> tuple[datetime | None, datetime | None]:
        """The earliest start and the latest end of the windows. None is unbounded."""
        starts = [window.start for window in self.windows]
        ends = [window.end for window in self.windows]
        return (
            None if None in starts else min(filter(None, starts)),
            None if None in ends else max(filter(None, ends)),
        )


class Outcomes(NamedTuple):
    """The events that answer the queries, if those were made at `timestamps`.

    Attributes:
        timestamps: Each query's time, shape `(query_count,)`.
        query_indices: Each event's query, shape `(event_count,)`.
        events: The columns `item` and, where the spec needs them, `time`, `gain`, `value`, `is_negative` and the
            event fields.
    """

    timestamps: Int64Array
    query_indices: Int64Array
    events: pl.DataFrame

    def select_events(self, is_selected: BoolArray) -> Outcomes:
        """Return the outcomes without the events whose flag is false."""
        if is_selected.all():
            return self
        return Outcomes(self.timestamps, self.query_indices[is_selected], self.events.filter(is_selected))


class Exclusions(NamedTuple):
    """The queries and events that cannot be scored, for the diagnostics.

    Attributes:
        logged_query_count: The queries from this index on do not occur in the event log.
        is_unfinished: Whether a query's outcomes extend past the end of the event log, shape `(query_count,)`.
        early_event_count: The events that precede their request, for the model with the most.
    """

    logged_query_count: int
    is_unfinished: BoolArray
    early_event_count: int = 0


@dataclass(frozen=True)
class QuerySet:
    """The queries of a shard with their outcomes.

    Attributes:
        queries: The queries.
        outcomes: The outcomes from each query's earliest timestamp.
        exclusions: What was left out.
        model_outcomes: The outcomes of each model whose lists have later timestamps.
    """

    queries: Queries
    outcomes: Outcomes
    exclusions: Exclusions
    model_outcomes: dict[str, Outcomes] = field(default_factory=dict)


class QueryBuilder(ABC):
    """Defines the queries of a job and the events that answer each. Instances are immutable and can be pickled."""

    # The roles whose values form a query's key, in the event log and in the recommendations.
    key_roles: tuple[str, ...]

    @abstractmethod
    def build_queries(self, shard: Shard, spec: GroundTruthSpec) -> QuerySet:
        """Read the shard's queries and their outcomes, for all windows together."""

    @abstractmethod
    def find_window_queries(self, query_set: QuerySet, window: Window) -> BoolArray:
        """Return whether each query belongs to `window`, shape `(query_count,)`."""

    @abstractmethod
    def find_window_events(self, outcomes: Outcomes, window: Window, is_in_window: BoolArray) -> BoolArray:
        """Return whether each event counts in `window`, given the result of `find_window_queries`."""

    def find_anchor_pairs(self, pairs: Pairs) -> Int64Array | None:
        """Return the ascending indices of the pairs that are anchors, if this builder's queries are groups of them."""
        return None

    def find_seen_items(
        self,
        shard: Shard,
        spec: GroundTruthSpec,
        queries: Queries,
        outcomes: Outcomes,
        window_start: datetime | None,
        is_selected: BoolArray,
    ) -> tuple[Int64Array, Int64Array]:
        """Return the query index and item key of each item that a query's user had before it.

        By default these are the user's items before `window_start`, or in the training table. Queries that are
        not in `is_selected` may be left out.
        """
        history = UserHistory.from_shard(shard, None, window_start, spec.seen_relevance)
        query_indices, pair_indices = history.find_pairs(queries.user_keys)
        return query_indices, history.pairs.items[pair_indices]


def read_events(
    shard: Shard,
    spec: GroundTruthSpec,
    roles: tuple[str, ...],
    time_filter: pl.Expr,
    *,
    with_time: bool,
    keep_all: bool = False,
) -> pl.DataFrame:
    """Read events with encoded ids, in the columns of `Outcomes.events` and `roles`.

    Args:
        shard: The shard to read. One without an event log gives no rows.
        spec: Selects the positives and the attribute fields.
        roles: The id roles to read beside the item.
        time_filter: Selects the rows to read.
        with_time: Whether to read `time`, in microseconds.
        keep_all: Whether to keep events that are not positives, with a `gain` of 0. `spec.keeps_judged` implies it.
    """
    if "events" not in shard.frames:
        return pl.DataFrame(schema=dict.fromkeys([*roles, "item", "time"], pl.Int64))
    rows = shard.frames["events"].filter(time_filter)
    relevance = spec.relevance
    columns = {name: pl.col(name) for name in spec.event_fields}
    if with_time:
        columns["time"] = pl.col("time").to_physical()
    if spec.keeps_values:
        # Validation rejects an infinite value, and reports the missing and negative ones.
        value = pl.col("value")
        columns["value"] = pl.when(value.is_finite() & (value > 0)).then(value).otherwise(0.0)
    if keep_all or spec.keeps_judged:
        gain = 1.0 if relevance.gain is None else relevance.gain
        columns["gain"] = pl.when(relevance.is_positive).then(gain).otherwise(0.0)
    else:
        rows = rows.filter(relevance.is_positive)
        if relevance.gain is not None:
            columns["gain"] = relevance.gain
    if spec.keeps_judged:
        # As in trec_eval, a negative grade means that the item was not judged.
        is_graded = "relevance" in rows.collect_schema()
        columns["is_negative"] = (pl.col("relevance") >= 0).fill_null(False) if is_graded else pl.lit(True)
    return shard.read_encoded("events", rows, [*roles, "item"], columns)


def find_timestamps_inside(timestamps: Int64Array, window: Window) -> BoolArray:
    """Return whether each timestamp, in microseconds, is inside `window`."""
    start, end = window.bounds_micros
    is_inside = timestamps >= start
    return is_inside & (timestamps < end) if window.end else is_inside
