"""Measures one shard of fresh recommendations for `check`, before any outcome exists."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.ground_truth import GroundTruth, build_ground_truth
from recoeval.engine.item_counts import build_item_table
from recoeval.engine.query_builders.base import GroundTruthSpec, QueryBuilder
from recoeval.engine.scan.match_kernel import POSITION
from recoeval.engine.scan.matches import Matches, ScanCounts
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.slots import find_positions, sum_by_list
from recoeval.engine.sources.base import MatchContext, RecommendationSource
from recoeval.engine.window_hits import WindowHits
from recoeval.engine.windows import Window


@dataclass(frozen=True, eq=False)
class CheckPlan:
    """What to measure for one model.

    Attributes:
        model: The recommendations to check.
        previous: The same model's previous recommendations, if there are any.
        sources: The source of `model`, and that of `previous` if there is one.
        k: The cutoff.
        catalog: The canonical ids of `--items`, if it is given.
        window: The window of recent events, if there is an event log.
        relevance: Which events count as activity.
        query_builder: Defines a list's key.
    """

    model: ModelTable
    previous: ModelTable | None
    sources: list[RecommendationSource]
    k: int
    catalog: pl.Series | None
    window: Window | None
    relevance: RelevanceRule
    query_builder: QueryBuilder


@dataclass(frozen=True)
class Share:
    """A count and the total that it is a share of."""

    count: int
    total: int


@dataclass(frozen=True)
class CheckCounts:
    """The additive measurements of one model.

    Attributes:
        shares: By check name, for each check whose inputs are given. The count of `concentration` is left at 0.
        scan: The counts of the scan.
        previous_scan: The same for the previous recommendations.
        exposure: Each `item` with its number of top-K slots, as `exposure`.
    """

    shares: dict[str, Share]
    scan: ScanCounts
    previous_scan: ScanCounts
    exposure: pl.DataFrame


def measure_lists(plan: CheckPlan, shard: Shard) -> CheckCounts:
    """Measure one model's lists in `shard`."""
    # The first window holds the recent activity, and the last one everything that the users had by its end.
    windows = [plan.window, Window("", None, plan.window.end)] if plan.window else [Window("", None, None)]
    tables = (plan.model, plan.previous) if plan.previous else (plan.model,)
    spec = GroundTruthSpec(windows, plan.relevance, list_tables=tables, includes_all_lists=True)
    ground_truth = build_ground_truth(shard, plan.query_builder, spec)
    current_source, *previous_sources = plan.sources
    # The scan finds the repeats in a stored list. Only the check of the catalogue needs its slots beyond K.
    depth = plan.k if current_source.computes_lists or plan.catalog is None else limits.MAX_K
    matches = [_match_lists(current_source, depth, shard, ground_truth, finds_repeated_items=True)]
    matches += [_match_lists(source, plan.k, shard, ground_truth) for source in previous_sources]
    lists, *previous_lists = (WindowHits.from_matches(rows, ground_truth, ground_truth.windows[-1]) for rows in matches)

    lengths = lists.list_lengths[lists.has_list]
    top_slot_count = int(np.minimum(lengths, plan.k).sum())
    shares = {
        "short": Share(int(np.count_nonzero(lengths < plan.k)), len(lengths)),
        "concentration": Share(0, top_slot_count),
        "repeated": Share(matches[0].counts.repeated_item_lists, len(lengths)),
    }
    if plan.window:
        is_active = ground_truth.windows[0].positive_counts > 0
        shares["served"] = Share(int(np.count_nonzero(is_active & lists.has_list)), int(np.count_nonzero(is_active)))
        shares["seen"] = Share(int(np.count_nonzero(matches[0].rows[:, POSITION] <= plan.k)), top_slot_count)
    if plan.catalog is not None:
        is_unknown = (~shard.decode_item_codes().is_in(plan.catalog.implode())).to_numpy()
        shares["unknown"] = Share(
            lists.count_slots(np.flatnonzero(lists.has_list), None, is_unknown), int(lengths.sum())
        )
    if previous_lists:
        shares |= _compare_with_previous(lists, previous_lists[0], plan.k, shard.item_count)
    return CheckCounts(shares, matches[0].counts, matches[-1].counts, _count_exposure(shard, lists, plan.k))


def _match_lists(
    source: RecommendationSource,
    depth: int,
    shard: Shard,
    ground_truth: GroundTruth,
    *,
    finds_repeated_items: bool = False,
) -> Matches:
    """Match the lists up to `depth` against the last window."""
    slot_depths = np.full(len(ground_truth), depth)
    context = MatchContext(
        shard,
        ground_truth,
        slot_depths,
        len(ground_truth.windows) - 1,
        match_depth=depth,
        finds_repeated_items=finds_repeated_items,
    )
    matches = source.find_matches(context)
    return replace(matches, list_lengths=np.minimum(matches.list_lengths, depth))


def _count_exposure(shard: Shard, lists: WindowHits, k: int) -> pl.DataFrame:
    """Return each `item` with its number of top-`k` slots, as `exposure`."""
    query_indices = np.flatnonzero(lists.has_list)
    exposure = np.zeros(shard.item_count, np.int64)
    for query_slice in lists.iter_query_slices(query_indices, k):
        exposure += np.bincount(lists.get_top_slots(query_indices[query_slice], k).codes, minlength=len(exposure))
    return build_item_table(shard, "exposure", exposure)


def _compare_with_previous(lists: WindowHits, previous: WindowHits, k: int, item_count: int) -> dict[str, Share]:
    query_indices = np.flatnonzero(lists.has_list & previous.has_list)
    new_slot_count = unchanged_count = 0
    for query_slice in lists.iter_query_slices(query_indices, k):
        slots = lists.get_top_slots(query_indices[query_slice], k)
        previous_slots = previous.get_top_slots(query_indices[query_slice], k)
        previous_positions = find_positions(slots, previous_slots, item_count)
        is_moved = previous_positions != find_positions(slots, slots, item_count)
        has_same_order = sum_by_list(slots.starts, is_moved.astype(np.float64)) == 0
        has_same_length = np.diff(slots.starts) == np.diff(previous_slots.starts)
        new_slot_count += int(np.count_nonzero(previous_positions == 0))
        unchanged_count += int(np.count_nonzero(has_same_order & has_same_length))
    previous_count = int(np.count_nonzero(previous.has_list))
    return {
        "lost_users": Share(previous_count - len(query_indices), previous_count),
        "churn": Share(new_slot_count, int(np.minimum(lists.list_lengths[query_indices], k).sum())),
        "unchanged": Share(unchanged_count, int(np.count_nonzero(lists.has_list))),
    }
