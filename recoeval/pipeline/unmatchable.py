"""Decides from a sample of the lists whether the sensitivity checks must allow for unmatchable item ids."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from recoeval.compiled import Int64Array
from recoeval.engine.aggregates import ShardAggregates, merge_shards
from recoeval.engine.cohorts import Cohort
from recoeval.engine.matched_window import MatchedWindow
from recoeval.engine.plan import Plan
from recoeval.engine.scoring import score_shard
from recoeval.engine.unmatchable import (
    UnmatchableRule,
    compute_id_formats,
    estimate_min_unknown_length,
    find_unmatchable_slots,
    has_unknown_format,
)
from recoeval.pipeline.catalog import find_known_items
from recoeval.pipeline.session import Session

logger = logging.getLogger(__name__)

# A smaller share of a model's sampled slots is not worth a second scan of the recommendations.
_MIN_UNMATCHABLE_SHARE = 0.005


def rescore_unmatchable_slots(session: Session, plan: Plan, totals: ShardAggregates) -> ShardAggregates:
    """Return `totals`, with the sensitivity checks computed again if a model has unmatchable slots."""
    if plan.evidence is None or len(plan.models) < 2:
        return totals
    rule = _build_rule(session, {model: pl.concat(frames) for model, frames in totals.slot_samples.items()})
    if rule is None:
        return totals
    logger.info("Scanning again for the unmatchable item ids of %s", ", ".join(rule.min_unknown_lengths))
    evidence = replace(plan.evidence, checks_foresight=False, unmatchable_rule=rule)
    built_in = {name: source for name, source in plan.built_in.items() if name == plan.baseline}
    score = partial(score_shard, replace(plan, evidence=evidence, built_in=built_in), score_window=_skip_window)
    rescored = merge_shards(session.runner.map(score, "Checking item ids"))
    return replace(
        totals, sensitivity_scopes=rescored.sensitivity_scopes, sensitivity_moments=rescored.sensitivity_moments
    )


def _skip_window(window: MatchedWindow, cohort: Cohort) -> ShardAggregates:
    return ShardAggregates()


def _build_rule(session: Session, samples: dict[str, pl.DataFrame]) -> UnmatchableRule | None:
    """Return the rule for the models whose sample has unmatchable slots, or None if there is no such model."""
    # The sample's own known items clear most jobs, without a pass over the events.
    suspects = {
        model: slots
        for model, slots in samples.items()
        if _has_unmatchable_slots(slots, compute_id_formats(slots["item"].filter(slots["is_known"]).unique()), 1)
    }
    if not suspects:
        return None
    known_items = find_known_items(session)["item"]
    known_formats = compute_id_formats(known_items).unique()
    min_unknown_lengths = {}
    for model, sample in suspects.items():
        slots = sample.with_columns(is_known=pl.col("item").is_in(known_items.implode()))
        min_unknown_length = estimate_min_unknown_length(
            _find_list_starts(slots), slots["item"], slots["is_known"].to_numpy()
        )
        if _has_unmatchable_slots(slots, known_formats, min_unknown_length):
            min_unknown_lengths[model] = min_unknown_length
    return UnmatchableRule(known_items, known_formats, min_unknown_lengths) if min_unknown_lengths else None


def _has_unmatchable_slots(slots: pl.DataFrame, known_formats: pl.Series, min_unknown_length: float) -> bool:
    is_known = slots["is_known"].to_numpy()
    is_unknown_format = np.zeros(slots.height, np.bool_)
    is_unknown_format[~is_known] = has_unknown_format(slots["item"].filter(~is_known), known_formats)
    is_unmatchable = find_unmatchable_slots(
        _find_list_starts(slots), slots["item"], is_known, is_unknown_format, min_unknown_length
    )
    return bool(np.count_nonzero(is_unmatchable) > _MIN_UNMATCHABLE_SHARE * slots.height)


def _find_list_starts(slots: pl.DataFrame) -> Int64Array:
    return np.append(np.flatnonzero(slots["position"].to_numpy() == 1), slots.height)
