"""Counts that the preconditions of a verdict are judged on."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval.compiled import BoolArray
from recoeval.decision.doubts import FORESIGHT_DEPTH
from recoeval.engine.aggregates import NewUserCounts, ShardAggregates
from recoeval.engine.ground_truth import GroundTruth
from recoeval.engine.groups import expand_ranges
from recoeval.engine.history import find_inactive_users
from recoeval.engine.item_counts import count_pair_items
from recoeval.engine.matched_window import MatchedWindow
from recoeval.engine.plan import EvidencePlan, Plan
from recoeval.engine.shard import Shard
from recoeval.engine.slots import ExposureCounter
from recoeval.engine.threads import map_in_threads
from recoeval.engine.unmatchable import sample_slots, select_sample_queries


class NewUsers(NamedTuple):
    """The queries of users without an earlier event, shape `(query_count,)`, and the number of earlier events."""

    is_new: BoolArray
    history_event_count: int


def find_new_users(plan: Plan, shard: Shard, ground_truth: GroundTruth) -> NewUsers | None:
    """Find the users whom no model can know, or return None if the plan does not check foresight."""
    if not plan.evidence or not plan.evidence.checks_foresight:
        return None
    return NewUsers(*find_inactive_users(shard, plan.evidence.history_end, ground_truth.queries.user_keys))


def count_evidence(window: MatchedWindow, new_users: NewUsers | None) -> ShardAggregates:
    """Count the queries that each pair of models serves, and how each model fits the `new_users`."""
    models = window.plan.models
    is_served = {model: window.is_scored & window.hits[model].has_list for model in models}
    shared_list_counts = {
        (first, second): int(np.count_nonzero(is_served[first] & is_served[second]))
        for first, second in combinations_with_replacement(models, 2)
    }
    if new_users is None:
        return ShardAggregates(shared_list_counts=shared_list_counts)
    return ShardAggregates(
        shared_list_counts=shared_list_counts,
        history_event_count=new_users.history_event_count,
        new_users={model: _count_new_user_hits(window, model, is_served[model] & new_users.is_new) for model in models},
    )


def sample_lists(window: MatchedWindow, evidence: EvidencePlan) -> ShardAggregates:
    """Return the top slots of a sample of each model's lists, unless the plan has none or an earlier scan took it."""
    if not evidence.sample_size or evidence.unmatchable_rule:
        return ShardAggregates()
    query_indices = select_sample_queries(len(window.ground_truth), evidence.sample_size)
    pair_items = window.ground_truth.pairs.items

    def sample_model(model: str) -> list[pl.DataFrame]:
        return [sample_slots(window.shard, window.hits[model], query_indices, evidence.sample_depth, pair_items)]

    models = list(window.plan.models)
    return ShardAggregates(slot_samples=dict(zip(models, map_in_threads(sample_model, models), strict=True)))


def _count_new_user_hits(window: MatchedWindow, model: str, is_counted: BoolArray) -> NewUserCounts:
    shard, ground_truth, hits = window.shard, window.ground_truth, window.hits[model].hits
    hit_counts = np.bincount(hits.query_index[is_counted[hits.query_index] & (hits.position <= FORESIGHT_DEPTH)])
    query_indices = np.flatnonzero(is_counted)
    item_codes, user_counts = ExposureCounter(shard.item_count).count_exposure(
        window.hits[model], query_indices, FORESIGHT_DEPTH
    )
    pair_starts = ground_truth.pairs.starts
    _, pair_indices = expand_ranges(pair_starts[query_indices], pair_starts[query_indices + 1])
    positive_pairs = pair_indices[window.labels.is_positive[pair_indices]]
    return NewUserCounts(
        user_count=len(query_indices),
        hit_count=int(hit_counts.sum()),
        squared_hit_sum=int((hit_counts**2).sum()),
        exposure=pl.DataFrame({"item": shard.decode_item_codes(item_codes), "shown": user_counts}),
        positives=count_pair_items(shard, ground_truth, positive_pairs, "positives"),
    )
