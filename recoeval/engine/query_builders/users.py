"""One query per user, answered by the user's events in the window."""

from dataclasses import dataclass
from typing import override

import numpy as np

from recoeval.compiled import BoolArray
from recoeval.engine.queries import USER_KEY, QueryCollector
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
from recoeval.engine.windows import Window, is_between


@dataclass(frozen=True)
class UserQueryBuilder(QueryBuilder):
    """One query per user. A window selects events, and every user belongs to every window."""

    key_roles: tuple[str, ...] = USER_KEY

    @override
    def build_queries(self, shard: Shard, spec: GroundTruthSpec) -> QuerySet:
        # With one window the time filter is exact, so the timestamps need not be decoded.
        with_time = spec.has_bounded_window and len(spec.windows) > 1
        events = read_events(shard, spec, self.key_roles, is_between(*spec.time_range), with_time=with_time)
        collector = QueryCollector(shard, self.key_roles)
        query_indices = collector.add_rows(events)
        logged_query_count = len(collector)
        collector.read_lists(spec.list_tables, spec.list_fields, lambda _: spec.includes_all_lists)
        queries = collector.build_queries()
        outcomes = Outcomes(queries.timestamps, query_indices, events.drop("user"))
        return QuerySet(queries, outcomes, Exclusions(logged_query_count, np.zeros(len(collector), np.bool_)))

    @override
    def find_window_queries(self, query_set: QuerySet, window: Window) -> BoolArray:
        return np.ones(len(query_set.queries.encoder), np.bool_)

    @override
    def find_window_events(self, outcomes: Outcomes, window: Window, is_in_window: BoolArray) -> BoolArray:
        if "time" not in outcomes.events:
            return np.ones(outcomes.events.height, np.bool_)
        return find_timestamps_inside(outcomes.events["time"].to_numpy(), window)
