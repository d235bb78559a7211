"""Scores the models again under each other plausible interpretation of the inputs.

An interpretation only transforms the matches, labels or hits of the first window, so no input is read again.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.compiled import Int64Array
from recoeval.engine.aggregates import Interpretation, InterpretationScope, ShardAggregates
from recoeval.engine.anchor_cohorts import build_cohort
from recoeval.engine.cohorts import Cohort
from recoeval.engine.ground_truth import WindowLabels, build_mask
from recoeval.engine.matched_window import MatchedWindow
from recoeval.engine.metric_terms import compute_shared_terms, compute_slot_sums
from recoeval.engine.plan import EvidencePlan, OutcomeRule, Plan
from recoeval.engine.query_scores import ModelScorer
from recoeval.engine.scan.match_kernel import DOUBLED_TIED_POSITION, POSITION, QUERY
from recoeval.engine.scan.matches import Matches
from recoeval.engine.scan.rank_gaps import count_gaps
from recoeval.engine.threads import map_in_threads
from recoeval.engine.unmatchable import UnmatchableSlots
from recoeval.engine.window_hits import Hits, WindowHits
from recoeval.statistics.moments import Moments, MomentsBuilder, Pairing

EQUAL_COVERAGE = Interpretation(
    "unequal_coverage",
    "both are scored on the same users and events, and on the slots that both fill with matchable ids",
)
OPPOSITE_TIE_ORDER = Interpretation("tie_order", "tied items are in the opposite order")


class _Reading(NamedTuple):
    """A set of interpretations that are applied together.

    Attributes:
        candidate: The one model to score beside the baseline, or None for all models.
        equalizes_coverage: Whether `EQUAL_COVERAGE` is applied, which needs a `candidate`.
        reverses_ties: Whether `OPPOSITE_TIE_ORDER` is applied.
        outcome: The column that is read as the outcome.
    """

    candidate: str | None = None
    equalizes_coverage: bool = False
    reverses_ties: bool = False
    outcome: OutcomeRule | None = None

    @property
    def interpretations(self) -> tuple[Interpretation, ...]:
        """The interpretations that are applied."""
        return (
            *([EQUAL_COVERAGE] if self.equalizes_coverage else []),
            *([OPPOSITE_TIE_ORDER] if self.reverses_ties else []),
            *([Interpretation("ambiguous_outcome", self.outcome.description)] if self.outcome else []),
        )

    def list_models(self, plan: Plan) -> list[str]:
        """Return the models to score, the baseline first."""
        return list(dict.fromkeys([plan.baseline, *([self.candidate] if self.candidate else plan.models)]))


def score_interpretations(window: MatchedWindow, evidence: EvidencePlan) -> ShardAggregates:
    """Return where each interpretation applies, and the paired moments of the per-user metrics under it."""
    tied_models = [model for model in window.plan.models if _has_tied_hit(window.hits[model].hits)]
    unmatchable = _find_unmatchable_slots(window, evidence)
    unequal_pairs = _find_unequal_pairs(window, unmatchable.keys())
    scopes = {InterpretationScope((OPPOSITE_TIE_ORDER,), model) for model in tied_models}
    scopes |= {InterpretationScope((EQUAL_COVERAGE,), *pair) for pair in unequal_pairs}
    scopes |= {InterpretationScope(_Reading(outcome=rule).interpretations) for rule in evidence.outcome_rules}
    readings = list(_list_readings(window, evidence, tied_models, unequal_pairs))
    reversed_matches = map_in_threads(lambda model: _reverse_ties(window.matches[model]), tied_models)
    rescorer = _Rescorer(window, evidence, dict(zip(tied_models, reversed_matches, strict=True)), unmatchable)
    # Only a sharded job has readings that change nothing. They share one scoring.
    are_effective = [_is_effective(window, reading, tied_models, unequal_pairs) for reading in readings]
    unchanged_moments = None if all(are_effective) else rescorer.compute_moments(_Reading())

    def compute_moments(index: int) -> Moments:
        if unchanged_moments is None or are_effective[index]:
            return rescorer.compute_moments(readings[index])
        return rescorer.select_moments(unchanged_moments, readings[index])

    moments = map_in_threads(compute_moments, range(len(readings)))
    keys = [InterpretationScope(reading.interpretations, reading.candidate) for reading in readings]
    return ShardAggregates(
        sensitivity_scopes=frozenset(scopes), sensitivity_moments=dict(zip(keys, moments, strict=True))
    )


def _list_readings(
    window: MatchedWindow, evidence: EvidencePlan, tied_models: list[str], unequal_pairs: list[tuple[str, str]]
) -> Iterator[_Reading]:
    """Yield each interpretation alone, and in combination, since one fault in the inputs can mask another.

    In a sharded job every reading is scored: one that changes nothing in this shard may apply in another.
    """
    plan = window.plan
    if tied_models or plan.is_sharded:
        yield _Reading(reverses_ties=True)
    yield from (_Reading(outcome=rule) for rule in evidence.outcome_rules)
    can_equalize = plan.baseline in plan.models
    for candidate in plan.models:
        if candidate == plan.baseline:
            continue
        pair = {candidate, plan.baseline}
        is_unequal = can_equalize and (plan.is_sharded or pair in map(set, unequal_pairs))
        has_ties = plan.is_sharded or not pair.isdisjoint(tied_models)
        if is_unequal:
            yield _Reading(candidate, equalizes_coverage=True)
        if is_unequal and has_ties:
            yield _Reading(candidate, equalizes_coverage=True, reverses_ties=True)
        if is_unequal or has_ties:
            yield from (_Reading(candidate, can_equalize, True, rule) for rule in evidence.outcome_rules)


def _is_effective(
    window: MatchedWindow, reading: _Reading, tied_models: list[str], unequal_pairs: list[tuple[str, str]]
) -> bool:
    """Return whether `reading` may change a value in this shard."""
    models = reading.list_models(window.plan)
    if reading.outcome or (reading.reverses_ties and not set(models).isdisjoint(tied_models)):
        return True
    if not reading.equalizes_coverage:
        return False
    serves_all = window.hits[window.plan.baseline].has_list[window.is_scored].all()
    return not serves_all or bool(window.ground_truth.model_windows) or set(models) in map(set, unequal_pairs)


def _has_tied_hit(hits: Hits) -> bool:
    return bool((hits.doubled_tied_position != 2 * hits.position).any())


def _find_unmatchable_slots(window: MatchedWindow, evidence: EvidencePlan) -> dict[str, UnmatchableSlots]:
    """Return the unmatchable slots of each model that has some in a scored query's list."""
    if (rule := evidence.unmatchable_rule) is None:
        return {}
    slots_by_model = {
        model: rule.find_slots(window.shard, model, window.hits[model], evidence.sample_depth)
        for model in rule.min_unknown_lengths
    }
    return {model: slots for model, slots in slots_by_model.items() if slots.counts[window.is_scored].any()}


def _find_unequal_pairs(window: MatchedWindow, unmatchable_models: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs of models of which one serves some scored query less completely, or later, than the other."""
    # With `--k all` a short list is the model's choice, so only a missing list is a difference.
    depth = window.plan.max_finite_k
    served_depths = {
        model: np.where(hits.has_list, np.minimum(hits.list_lengths, depth), -1)[window.is_scored]
        for model, hits in window.hits.items()
        if model in window.plan.models
    }
    return [
        (first, second)
        for first, second in combinations(served_depths, 2)
        if not np.array_equal(served_depths[first], served_depths[second])
        or window.get_labels(first) is not window.get_labels(second)
        or any(model in unmatchable_models or len(window.matches[model].rank_gaps) for model in (first, second))
    ]


def _reverse_ties(matches: Matches) -> Matches:
    """Mirror each match within its tie. Sums over all slots, as in `ild`, keep the original order."""
    rows = matches.rows.copy()
    rows[:, POSITION] = rows[:, DOUBLED_TIED_POSITION] - rows[:, POSITION]
    # A list's matches are adjacent, and must be in the order of their positions again.
    list_numbers = np.cumsum(np.diff(rows[:, QUERY], prepend=-1) != 0)
    order = np.argsort(list_numbers << 32 | rows[:, POSITION], kind="stable")
    return replace(matches, rows=rows.take(order, axis=0))


def _truncate_lists(model_hits: WindowHits, common_lengths: Int64Array, depth: int) -> WindowHits:
    """Cut each list to its entry of `common_lengths`, where that is below `depth`, the largest K."""
    max_lengths = np.where(common_lengths < depth, common_lengths, limits.MAX_K)
    hits = model_hits.hits
    is_kept = hits.position <= max_lengths[hits.query_index]
    judged_queries, judged_positions = model_hits.judged
    is_judged_kept = judged_positions <= max_lengths[judged_queries]
    return replace(
        model_hits,
        hits=hits if is_kept.all() else Hits(*(column[is_kept] for column in hits)),
        list_lengths=np.minimum(model_hits.list_lengths, max_lengths),
        judged=(judged_queries[is_judged_kept], judged_positions[is_judged_kept]),
    )


def _remove_positions(matches: Matches, gaps: Int64Array) -> Matches:
    """Remove the slots at each query's set of positions in `gaps`, shape `(query_count,)`, and move the rest up."""
    match_gaps, positions = gaps[matches.rows[:, QUERY]], matches.rows[:, POSITION]
    shifts = count_gaps(match_gaps, positions)
    is_kept = shifts == count_gaps(match_gaps, positions - 1)
    rows = matches.rows[is_kept]
    rows[:, POSITION] -= shifts[is_kept]
    rows[:, DOUBLED_TIED_POSITION] -= 2 * shifts[is_kept]
    return replace(matches, rows=rows, list_lengths=matches.list_lengths - count_gaps(gaps, matches.list_lengths))


def _select_baseline_gaps(window: MatchedWindow, candidate: str) -> Int64Array:
    """Return the gaps in the baseline's ranks, or an empty array. A filter explains them where both lists have some."""
    gaps, candidate_gaps = (window.matches[model].rank_gaps for model in (window.plan.baseline, candidate))
    return np.where(candidate_gaps == 0, gaps, 0) if len(gaps) and len(candidate_gaps) else gaps


@dataclass(frozen=True)
class _Rescorer:
    """Applies readings to one window. The mappings have only the models with a tied hit, or an unmatchable slot."""

    window: MatchedWindow
    evidence: EvidencePlan
    reversed_matches: Mapping[str, Matches]
    unmatchable: Mapping[str, UnmatchableSlots]

    def compute_moments(self, reading: _Reading) -> Moments:
        """Return the moments of the models against the baseline under `reading`."""
        window, plan = self.window, self.window.plan
        models = reading.list_models(plan)
        # Under equal coverage, every list of a request is scored from the earliest of their timestamps.
        shared_labels = window.get_labels(None) if reading.equalizes_coverage else window.labels
        common_labels = self._select_outcomes(shared_labels, reading.outcome)
        labels = dict.fromkeys(models, common_labels)
        if window.ground_truth.model_windows and not reading.equalizes_coverage:
            labels = {model: self._select_outcomes(window.get_labels(model), reading.outcome) for model in models}
        hits = {model: self._find_hits(model, labels[model], reading) for model in models}
        is_scored = window.is_scored & common_labels.is_in_window
        if not plan.scores_all_lists:
            is_scored = is_scored & (common_labels.positive_counts > 0)
        if reading.equalizes_coverage:
            baseline, candidate = hits.values()
            is_scored = is_scored & baseline.has_list & candidate.has_list
            lengths = np.minimum(baseline.list_lengths, candidate.list_lengths)
            hits = {model: _truncate_lists(hits[model], lengths, plan.max_finite_k) for model in models}
            for model, other_model in permutations(models):
                if slots := self.unmatchable.get(model):
                    is_scored = is_scored & slots.has_matchable_slot
                    hits[other_model] = replace(hits[other_model], hits=slots.remove_hits(hits[other_model].hits))
        if not is_scored.any():
            return Moments.concat([])
        cohort = build_cohort(window.ground_truth, common_labels, is_scored, weighs_by_queries=plan.weighs_by_queries)
        return self._score_models(cohort, hits, labels, is_combination=len(reading.interpretations) > 1)

    def select_moments(self, moments: Moments, reading: _Reading) -> Moments:
        """Return the rows of the `moments` of all models, metrics and K that `reading` would have."""
        is_selected = pl.col("model").is_in(reading.list_models(self.window.plan))
        if len(reading.interpretations) > 1:
            is_deciding = pl.col("term").is_in(list(self.evidence.deciding_program.per_user))
            is_selected &= is_deciding & pl.col("k").eq_missing(pl.lit(self.evidence.deciding_k, pl.Int64))
        return replace(moments, comoments=moments.comoments.filter(is_selected))

    def _select_outcomes(self, labels: WindowLabels, rule: OutcomeRule | None) -> WindowLabels:
        if rule is None:
            return labels
        # Every field has the same events in the same order.
        events = pl.DataFrame({field: labels.event_attributes[field]["value"] for field in rule.fields})
        is_outcome = events.select(rule.is_outcome).to_series()
        outcome_pairs = labels.event_attributes[rule.fields[0]]["pair"].filter(is_outcome).to_numpy()
        is_positive = labels.is_positive & build_mask(outcome_pairs, len(labels.is_positive))
        return self.window.ground_truth.replace_positives(labels, is_positive)

    def _find_hits(self, model: str, labels: WindowLabels, reading: _Reading) -> WindowHits:
        window = self.window
        matches = window.matches[model]
        if reading.reverses_ties:
            matches = self.reversed_matches.get(model, matches)
        if (
            reading.equalizes_coverage
            and model == reading.candidate
            and len(gaps := _select_baseline_gaps(window, model))
        ):
            hits = WindowHits.from_matches(_remove_positions(matches, gaps), window.ground_truth, labels)
            # No slot moves up from beyond the depth to which the matches are known.
            return replace(hits, list_lengths=np.minimum(hits.list_lengths, hits.depth - count_gaps(gaps, hits.depth)))
        if matches is window.matches[model] and labels is window.get_labels(model):
            return window.hits[model]
        return WindowHits.from_matches(matches, window.ground_truth, labels)

    def _score_models(
        self,
        cohort: Cohort,
        hits: Mapping[str, WindowHits],
        labels: Mapping[str, WindowLabels],
        *,
        is_combination: bool,
    ) -> Moments:
        """Score every per-user metric and K, so that a stored run can be judged on any of them.

        The combinations are many, so they get only the deciding metric.
        """
        window, plan = self.window, self.window.plan
        program = self.evidence.deciding_program if is_combination else plan.program
        cutoffs = [self.evidence.deciding_k] if is_combination else plan.ks
        if not program.per_user:
            return Moments.concat([])
        context = replace(window.context, program=program)
        scorers = []
        for model, model_hits in hits.items():
            slot_sums = {k: compute_slot_sums(context, model_hits, cohort.query_indices, k) for k in cutoffs}
            model_cohort = cohort.replace_labels(labels[model], keeps_all=plan.scores_all_lists)
            catalog_size = plan.catalog_sizes.get(model, 0)
            scorers.append(ModelScorer.from_hits(model, context, model_cohort, model_hits, slot_sums, catalog_size))
        pairing = Pairing({metric: (metric,) for metric in program.per_user}, {}, plan.baseline)

        def compute_moments_at(k: int | None) -> Moments:
            builder = MomentsBuilder(pairing, "", window.name, k, cohort.users.groups)
            shared_terms = compute_shared_terms(program, cohort, k)
            for scorer in scorers:
                user_values = scorer.score_queries(k, shared_terms if scorer.cohort is cohort else None).user_values
                builder.add_model(scorer.model, {metric: user_values[metric] for metric in program.per_user})
            return builder.build_moments()

        return Moments.concat(map_in_threads(compute_moments_at, cutoffs))
