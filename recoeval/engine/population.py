"""Counts of the scored queries and of the positions of their hits."""

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.compiled import Int64Array
from recoeval.engine.aggregates import PopulationCounts, PositionCounts, ShardAggregates
from recoeval.engine.ground_truth import build_mask
from recoeval.engine.groups import count_selected_values
from recoeval.engine.matched_window import MatchedWindow
from recoeval.engine.query_scores import ModelScorer


def count_populations(window: MatchedWindow) -> ShardAggregates:
    """Count how the window's queries divide for each model."""
    return ShardAggregates(
        populations={(model, window.name): _count_population(window, model) for model in window.hits}
    )


def _count_population(window: MatchedWindow, model: str) -> PopulationCounts:
    plan, model_hits, labels = window.plan, window.hits[model], window.get_labels(model)
    has_positive = labels.positive_counts > 0
    is_scored = window.is_scored & (has_positive | plan.scores_all_lists)
    scored_count = int(np.count_nonzero(is_scored))
    length_counts = count_selected_values(model_hits.list_lengths, is_scored & model_hits.has_list)
    served_count = int(length_counts.sum())
    positive_histogram = count_selected_values(labels.positive_counts, is_scored)
    hits = model_hits.hits
    is_scored_hit = is_scored[hits.query_index]
    is_top_hit = is_scored_hit & (hits.position <= (plan.max_k or limits.MAX_K))
    has_hit = build_mask(hits.query_index[is_top_hit], len(is_scored))
    no_positives = featureless_slots = 0
    if model in plan.models:
        is_accounted_for = model_hits.has_list & (has_positive | ~labels.is_in_window)
        no_positives = window.matches[model].counts.list_count - int(np.count_nonzero(is_accounted_for))
        if window.ground_truth.anchors is not None:
            # Requests share their lists, so those without a positive are counted directly.
            no_positives = int(np.count_nonzero(labels.is_in_window & ~has_positive))
        if window.context.vectors:
            is_featureless = np.diff(window.context.vectors.starts) == 0
            featureless_slots = model_hits.count_slots(np.flatnonzero(is_scored), plan.max_k, is_featureless)
    return PopulationCounts(
        evaluated=scored_count,
        unserved=scored_count - served_count,
        served_no_hit=served_count - int(np.count_nonzero(has_hit)),
        no_positives=max(0, no_positives),
        positives=_sum_histogram(positive_histogram),
        cold=0 if window.is_returning is None else int(np.count_nonzero(is_scored & ~window.is_returning)),
        short_lists=int(length_counts[: plan.max_finite_k].sum()),
        repeated_hits=model_hits.repeated_hit_count,
        slots=_sum_histogram(length_counts),
        positive_slots=int(np.count_nonzero(is_scored_hit)) + model_hits.repeated_hit_count,
        featureless_slots=featureless_slots,
        max_positives=len(positive_histogram) - 1,
    )


def _sum_histogram(counts: Int64Array) -> int:
    """Return the sum of the values that `counts` counts."""
    return int((counts * np.arange(len(counts))).sum())


def count_positions(scorer: ModelScorer) -> PositionCounts:
    """Count one model's hits by position and its lists by length, on the overall cohort."""
    cohort, calculator = scorer.cohort, scorer.calculator
    # A unit with a hit has a positive, and so is included.
    hit_weights, total_weight = cohort.users.compute_unit_weights(cohort.is_included, calculator.hit_units)
    depth = min(calculator.window_hits.depth, limits.MAX_CURVE_DEPTH)
    hits = pl.DataFrame(
        {
            "position": calculator.hit_positions,
            "positives": cohort.positive_counts[calculator.hit_units],
            "weight": hit_weights,
        }
    ).filter(pl.col("position") <= depth)
    list_lengths = calculator.get_list_lengths()
    length_counts = count_selected_values(list_lengths.clip(max=depth, out=list_lengths), cohort.get_inclusion_mask())
    return PositionCounts(
        hit_weights=hits.group_by("position", "positives").sum(),
        total_weight=total_weight,
        hits=_build_count_table(np.bincount(hits["position"].to_numpy()), "position", "hits"),
        lengths=_build_count_table(length_counts, "length", "lists"),
    )


def _build_count_table(counts: Int64Array, value_column: str, count_column: str) -> pl.DataFrame:
    return pl.DataFrame({value_column: np.flatnonzero(counts), count_column: counts[counts > 0]})
