"""The stages that score one shard: ground truth, matches, scores, aggregates."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from recoeval import limits
from recoeval.compiled import Int64Array
from recoeval.decision.doubts import FORESIGHT_DEPTH
from recoeval.engine.aggregates import ShardAggregates, SourceCounts, concat_cells
from recoeval.engine.anchor_cohorts import build_cohort
from recoeval.engine.cohort_scoring import score_cohorts
from recoeval.engine.cohorts import Cohort
from recoeval.engine.compound_ids import LIST_DELIMITERS, find_absent_delimiters, find_compound_ids
from recoeval.engine.evidence import NewUsers, count_evidence, find_new_users, sample_lists
from recoeval.engine.ground_truth import GroundTruth, build_ground_truth, build_mask
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.matched_window import MatchedWindow, build_matched_window
from recoeval.engine.plan import Plan
from recoeval.engine.population import count_populations
from recoeval.engine.scan.match_kernel import PAIR
from recoeval.engine.scan.matches import Matches
from recoeval.engine.sensitivity import score_interpretations
from recoeval.engine.shard import Shard
from recoeval.engine.sources.anchors import AnchorTableSource, find_group_matches
from recoeval.engine.sources.base import MatchContext, RecommendationSource
from recoeval.engine.unmatchable import select_sample_queries

logger = logging.getLogger(__name__)


def score_shard(
    plan: Plan, shard: Shard, score_window: Callable[[MatchedWindow, Cohort], ShardAggregates] = score_cohorts
) -> ShardAggregates:
    """Score every model of `plan` on the users of `shard`, by calling `score_window` on each window's matches."""
    ground_truth = build_ground_truth(shard, plan.query_builder, plan.ground_truth)
    logger.info("Built the ground truth: %d queries, %d pairs", len(ground_truth), len(ground_truth.pairs.items))
    new_users = find_new_users(plan, shard, ground_truth)
    if new_users:
        logger.info("Found %d queries of new users", np.count_nonzero(new_users.is_new))
    slot_depths = _compute_slot_depths(plan, ground_truth, new_users)
    match_depth = max(plan.program.get_match_depth(plan.max_k), FORESIGHT_DEPTH if new_users else 0)
    compares_models = plan.evidence is not None and len(plan.models) > 1
    item_collectors = {
        model: KeyEncoder() for model, source in plan.models.items() if plan.collects_items and source.collects_items
    }

    matches: dict[str, Matches] = {}
    parts = []
    for window_index in range(len(plan.windows)):
        sources = {
            model: source for model, source in plan.sources.items() if model not in matches or source.depends_on_window
        }
        matches |= _match_sources(
            sources,
            MatchContext(
                shard, ground_truth, slot_depths, window_index, match_depth=match_depth, finds_rank_gaps=compares_models
            ),
            item_collectors,
        )
        shard.memory_guard.require_memory(len(ground_truth) * shard.memory_guard.query_bytes)
        window = build_matched_window(plan, shard, ground_truth, window_index, dict(matches))
        parts.append(count_populations(window))
        if window.is_scored.any():
            overall = build_cohort(
                ground_truth, window.labels, window.is_scored, weighs_by_queries=plan.weighs_by_queries
            )
            parts.append(score_window(window, overall))
            logger.info("Scored %d queries in the window %s", len(overall.query_indices), window.name)
        if window_index == 0:
            parts.append(count_evidence(window, new_users))
            if plan.evidence:
                parts += [sample_lists(window, plan.evidence), score_interpretations(window, plan.evidence)]

    source_counts = {
        model: _count_source(plan, shard, ground_truth, matches[model], item_collectors.get(model))
        for model in plan.models
    }
    parts.append(ShardAggregates(sources=source_counts, early_event_count=ground_truth.exclusions.early_event_count))
    return concat_cells(parts)


def _match_sources(
    sources: Mapping[str, RecommendationSource], context: MatchContext, item_collectors: Mapping[str, KeyEncoder]
) -> dict[str, Matches]:
    """Match each source in turn. They share the row storage of `context`, which is freed with it before scoring."""
    matches = {}
    for model, source in sources.items():
        model_context = replace(context, model=model, item_collector=item_collectors.get(model))
        if context.ground_truth.anchors is None or isinstance(source, AnchorTableSource):
            matches[model] = source.find_matches(model_context)
        else:
            matches[model] = find_group_matches(source, model_context)
        logger.info("Matched %s: %d rows, %d matches", model, matches[model].counts.row_count, len(matches[model].rows))
    return matches


def _compute_slot_depths(plan: Plan, ground_truth: GroundTruth, new_users: NewUsers | None) -> Int64Array:
    """Return how many leading slots of each query's lists are needed, or an empty array if none are."""
    evidence, query_count = plan.evidence, len(ground_truth)
    is_sampled = evidence is not None and evidence.sample_size > 0
    slot_depths = np.zeros(query_count if plan.reads_slots or new_users or is_sampled else 0, np.int64)
    if plan.reads_slots:
        slot_depths += plan.max_k or limits.MAX_K
    if new_users:
        slot_depths = np.maximum(slot_depths, FORESIGHT_DEPTH * new_users.is_new)
    if evidence and is_sampled:
        sample = select_sample_queries(query_count, query_count if evidence.unmatchable_rule else evidence.sample_size)
        slot_depths[sample] = np.maximum(slot_depths[sample], evidence.sample_depth)
    return slot_depths


def _count_source(
    plan: Plan, shard: Shard, ground_truth: GroundTruth, matches: Matches, item_collector: KeyEncoder | None
) -> SourceCounts:
    exclusions = ground_truth.exclusions
    return SourceCounts(
        scan=matches.counts,
        unfinished_lists=int(np.count_nonzero(matches.list_lengths[exclusions.is_unfinished])),
        logged_lists=int(np.count_nonzero(matches.list_lengths[: exclusions.logged_query_count])),
        suspect_delimiters=_find_suspect_delimiters(plan, shard, ground_truth, matches),
        items=None if item_collector is None else shard.decode_item_keys(item_collector).with_columns(shards=1),
    )


def _find_suspect_delimiters(plan: Plan, shard: Shard, ground_truth: GroundTruth, matches: Matches) -> frozenset[str]:
    """Return the list delimiters that occur in some item id of the shard, but in no matched one."""
    item_ids = shard.id_encoders["item"].get_text_ids()
    if not item_ids.str.contains_any(LIST_DELIMITERS).any():
        return frozenset()
    is_matched = build_mask(ground_truth.pairs.items[matches.rows[:, PAIR]], len(item_ids))
    delimiters = frozenset(find_absent_delimiters(item_ids.filter(is_matched))) - set(find_absent_delimiters(item_ids))
    # The only shard knows every item, and so can spare the validation its pass over the tables.
    if not plan.is_sharded and find_compound_ids(item_ids, item_ids, list(delimiters)).is_empty():
        return frozenset()
    return delimiters
