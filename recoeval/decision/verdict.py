"""The decision rule: which candidate to promote, and why."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import polars as pl

from recoeval.decision.checks import CheckResult, CheckStatus
from recoeval.decision.doubts import Doubt
from recoeval.decision.guardrails import check_floor, check_guardrail, check_served_share
from recoeval.decision.preconditions import Finding, Precondition, resolve_preconditions, select_doubts
from recoeval.decision.primary_metric import PrimaryMetricTest, format_p_statement
from recoeval.decision.sensitivity import SensitivityTest
from recoeval.errors import format_values
from recoeval.metrics import Metric, find_metric
from recoeval.metrics.estimators import ESTIMATOR_MEANINGS

# With more runners-up than this, they are listed by status instead of with their reasons.
_MAX_DETAILED_RUNNERS_UP = 3


@dataclass(frozen=True)
class Verdict:
    """The outcome of a comparison.

    Attributes:
        decision: Whether a candidate should replace the baseline.
        model: The candidate to promote, or None.
        reasons: Sentences that explain the decision. The deciding one comes first.
        doubts: The doubts that apply to a candidate or the baseline, and were not accepted.
        preconditions: Every precondition that was evaluated, with its status.
        warnings: Those of `reasons` that argue against the promoted model, such as a segment that it loses.
    """

    decision: Literal["promote", "hold", "inconclusive"]
    model: str | None
    reasons: list[str]
    doubts: list[Doubt] = field(default_factory=list)
    preconditions: list[Precondition] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class GuardrailLimit(NamedTuple):
    """A guardrail: `metric` at `k` may worsen by the fraction `margin` at most. An empty `by` means all users."""

    metric: str
    k: int | None
    by: str
    segment: str
    margin: float


class Floor(NamedTuple):
    """The worst `value` of `metric` at `k` that a candidate may have. It is a maximum if lower is better."""

    metric: str
    k: int | None
    value: float


@dataclass(frozen=True)
class Criteria:
    """What a candidate must achieve to be promoted.

    Attributes:
        metric: The primary (deciding) metric.
        k: Its cutoff, or None for the entire list.
        baseline: The model to beat.
        candidates: The models that can be promoted.
        built_in: The built-in baselines that were scored. They are never candidates.
        alpha: The two-sided significance level.
        min_lift: The required lift over the baseline. Negative for a non-inferiority test.
        guardrails: Limits on how much a metric may worsen, relative to the baseline.
        floors: Limits on a metric's absolute value.
        accepted_codes: The codes of the preconditions whose failure is waived.
    """

    metric: Metric
    k: int | None
    baseline: str
    candidates: Sequence[str]
    built_in: Sequence[str]
    alpha: float
    min_lift: float
    guardrails: Sequence[GuardrailLimit]
    floors: Sequence[Floor] = ()
    accepted_codes: Collection[str] = ()


@dataclass(frozen=True)
class Evidence:
    """The results on which a verdict is based. Each table holds only the rows of the deciding window.

    Attributes:
        comparison: The result table of that name.
        segment_comparison: The result table of that name.
        population: The result table of that name.
        findings: The outcomes of the checks of the inputs.
        sensitivity: The result table of that name.
        find_indistinguishable: Returns the models whose primary metric does not differ significantly from a model's.
        segments_ranked_by: By breakdown, the metric on which its segments are compared.
        signs: By metric, 1 if a higher value is better and -1 if a lower one is.
        by_date: Each model's `value`, `users` and `diff` on the primary metric by date. Empty for a single date.
    """

    comparison: pl.DataFrame
    segment_comparison: pl.DataFrame
    population: pl.DataFrame
    findings: Sequence[Finding]
    sensitivity: pl.DataFrame
    find_indistinguishable: Callable[[str], Sequence[str]]
    segments_ranked_by: Mapping[str, str]
    signs: Mapping[str, int]
    by_date: pl.DataFrame


class _CandidateStatus(IntEnum):
    """The outcome for one candidate, best first."""

    PASSED = 0
    DOUBTED = 1
    OPEN = 2
    FAILED = 3


class _Assessment(NamedTuple):
    model: str
    status: _CandidateStatus
    # The difference from the baseline on the primary metric, positive if the candidate is better.
    gain: float
    reasons: list[str]
    # The outcomes of the sensitivity checks, which only a candidate that passes all other checks gets.
    findings: Sequence[Finding] = ()


def format_metric(metric: str, k: int | None) -> str:
    """Return a metric's name with its cutoff, such as "ndcg@10" or "recall@all". An estimator has none."""
    return metric if metric in ESTIMATOR_MEANINGS else f"{metric}@{k or 'all'}"


def select_segment_rows(table: pl.DataFrame, by: str, segment: str) -> pl.DataFrame:
    """Return the rows of one segment, ignoring case unless `segment` has an exact match. Empty if none was scored."""
    breakdown_rows = table.filter(pl.col("by").str.to_lowercase() == by.lower())
    exact_rows = breakdown_rows.filter(segment=segment)
    if exact_rows.height:
        return exact_rows
    return breakdown_rows.filter(pl.col("segment").str.to_lowercase() == segment.lower())


def _select_rows(table: pl.DataFrame, **column_values: Any) -> pl.DataFrame:
    """Filter `table` by equality. Unlike in `DataFrame.filter`, None matches null."""
    return table.filter(pl.col(column).eq_missing(value) for column, value in column_values.items())


class DecisionRule:
    """Applies `Criteria` to `Evidence`."""

    def __init__(self, criteria: Criteria, evidence: Evidence) -> None:
        self._criteria = criteria
        self._evidence = evidence
        self._primary_label = format_metric(criteria.metric.name, criteria.k)
        self._primary_rows = _select_rows(evidence.comparison, metric=criteria.metric.name, k=criteria.k)
        self._primary_test = PrimaryMetricTest(criteria.metric, self._primary_label, criteria.alpha, criteria.min_lift)
        self._sensitivity_test = SensitivityTest(
            evidence.sensitivity,
            evidence.by_date if evidence.by_date.height else self._primary_rows,
            criteria.metric,
            criteria.k,
            self._primary_label,
            criteria.alpha,
            criteria.min_lift,
        )

    def decide(self) -> Verdict:
        """Return the verdict. This is a pure function of the criteria and the evidence.

        The best candidate that passes every check is promoted. If every candidate fails one, the decision is `hold`.
        """
        criteria = self._criteria
        if not criteria.candidates:
            return Verdict("inconclusive", None, [f"There is no candidate model to compare with {criteria.baseline}."])

        assessments = [self._assess_candidate(model) for model in criteria.candidates]
        best, *runners_up = sorted(assessments, key=lambda assessment: (assessment.status, -assessment.gain))
        warnings = []
        if best.status is _CandidateStatus.PASSED:
            warnings = [*self._describe_lost_segments(best.model), *self._describe_rivals(best)]
            reasons = [best.reasons[0], *warnings, *best.reasons[1:]]
            if any(runner_up.status is _CandidateStatus.PASSED for runner_up in runners_up):
                reasons.append(f"Of the candidates that pass, {best.model} has the best {self._primary_label}.")
        else:
            reasons = [*best.reasons, *self._explain_significant_gains(best)]
        reasons += self._describe_runners_up(runners_up)
        # A doubt about the events or the baseline is among every candidate's reasons.
        reasons = list(dict.fromkeys(reasons))

        findings = [
            *self._evidence.findings,
            *(finding for assessment in assessments for finding in assessment.findings),
        ]
        doubts = self._select_doubts(findings, criteria.candidates)
        preconditions = resolve_preconditions(findings, criteria.candidates, criteria.baseline, criteria.accepted_codes)
        if best.status is _CandidateStatus.PASSED:
            return Verdict("promote", best.model, reasons, doubts, preconditions, warnings)
        is_held = best.status is _CandidateStatus.FAILED
        return Verdict("hold" if is_held else "inconclusive", None, reasons, doubts, preconditions)

    def _select_doubts(self, findings: Sequence[Finding], candidates: Sequence[str]) -> list[Doubt]:
        """Return the failures that concern any of `candidates` and were not accepted."""
        return [
            doubt
            for doubt in select_doubts(findings)
            if doubt.code not in self._criteria.accepted_codes
            and any(doubt.applies_to(model, self._criteria.baseline) for model in candidates)
        ]

    def _describe_doubts(self, findings: Sequence[Finding], model: str) -> list[str]:
        doubts = self._select_doubts(findings, [model])
        return [f"{doubt.message} If this is intended, pass --accept {doubt.code}." for doubt in doubts]

    def _assess_candidate(self, model: str) -> _Assessment:
        """Check the preconditions, then the metric and its limits, and last the other interpretations."""
        difference = self._primary_rows.filter(model=model)
        gain = self._criteria.metric.sign * (difference["diff"][0] or 0.0)
        if reasons := self._describe_doubts(self._evidence.findings, model):
            return _Assessment(model, _CandidateStatus.DOUBTED, gain, reasons)
        status, reasons = self._check_metrics(model, difference)
        if status is not _CandidateStatus.PASSED:
            return _Assessment(model, status, gain, reasons)

        # A run that was stored before a sensitivity check existed has an unverified finding for it.
        unverified_codes = {finding.code for finding in self._evidence.findings}
        findings = [
            finding
            for finding in self._sensitivity_test.check_candidate(
                model, self._criteria.baseline, self._criteria.accepted_codes
            )
            if finding.status == "failed" or finding.code not in unverified_codes
        ]
        if doubt_reasons := self._describe_doubts(findings, model):
            return _Assessment(model, _CandidateStatus.DOUBTED, gain, doubt_reasons, findings)
        return _Assessment(model, status, gain, reasons, findings)

    def _check_metrics(self, model: str, difference: pl.DataFrame) -> tuple[_CandidateStatus, list[str]]:
        """Return the status and the reasons from the primary metric, the guardrails and the floors."""
        date_differences = self._evidence.by_date.filter(model=model)["diff"]
        primary_check = self._primary_test.check_candidate(difference, date_differences)
        limit_checks = [*self._check_guardrails(model), *self._check_floors(model)]
        worst_status = min(check.status for check in [primary_check, *limit_checks])
        if worst_status is not CheckStatus.PASSED:
            # Limits that are met do not explain why a candidate is not promoted.
            limit_checks = [check for check in limit_checks if check.status is not CheckStatus.PASSED]
            if primary_check.status is CheckStatus.PASSED:
                reason = f"{primary_check.reason} That is not enough: a promotion also needs every guardrail and floor."
                primary_check = primary_check._replace(reason=reason)
        checks = sorted([primary_check, *limit_checks], key=lambda check: check.status)
        reasons = [check.reason for check in checks if check.reason]
        return _CandidateStatus[worst_status.name], reasons

    def _check_guardrails(self, model: str) -> Iterator[CheckResult]:
        criteria = self._criteria
        if criteria.baseline not in criteria.built_in:
            yield check_served_share(model, criteria.baseline, self._evidence.population)
        for limit in criteria.guardrails:
            rows = self._evidence.comparison
            label = format_metric(limit.metric, limit.k)
            if limit.by:
                rows = select_segment_rows(self._evidence.segment_comparison, limit.by, limit.segment)
                label += f" for {limit.by} {limit.segment}"
            difference = _select_rows(rows, model=model, metric=limit.metric, k=limit.k)
            yield check_guardrail(model, difference, label, find_metric(limit.metric), limit.margin, criteria.alpha)

    def _check_floors(self, model: str) -> Iterator[CheckResult]:
        for floor in self._criteria.floors:
            values = _select_rows(self._evidence.comparison, model=model, metric=floor.metric, k=floor.k)["value"]
            value = values[0] if len(values) else None
            sign = self._evidence.signs.get(floor.metric, 1)
            yield check_floor(model, format_metric(floor.metric, floor.k), value, floor.value, sign)

    def _explain_significant_gains(self, assessment: _Assessment) -> Iterator[str]:
        """Explain why the small p-values of a candidate do not promote it, if its other reasons do not."""
        model = assessment.model
        significant_gains = {
            format_metric(row["metric"], row["k"]): row["p_adjusted"]
            for row in self._evidence.comparison.filter(model=model).iter_rows(named=True)
            if self._primary_test.is_significant(row) and self._evidence.signs.get(row["metric"], 1) * row["diff"] > 0
        }
        primary_p_value = significant_gains.get(self._primary_label)
        if assessment.status is _CandidateStatus.DOUBTED and primary_p_value is not None:
            yield (
                f"{model} scores better than {self._criteria.baseline} on {self._primary_label} "
                f"({format_p_statement('adjusted p', primary_p_value)}), but a p-value assumes valid inputs, so it "
                "cannot outweigh a failed precondition."
            )
        elif assessment.status is _CandidateStatus.OPEN and significant_gains and primary_p_value is None:
            yield (
                f"{model} has a small p-value for {format_values(significant_gains, 3)}, but only the primary metric, "
                f"{self._primary_label}, decides: among many metrics, some improve by chance."
            )

    def _describe_rivals(self, winner: _Assessment) -> Iterator[str]:
        """Describe the other models that tie with the winner or beat it."""
        criteria = self._criteria
        label = self._primary_label
        indistinguishable = self._evidence.find_indistinguishable(winner.model)
        tied_candidates = [model for model in indistinguishable if model in criteria.candidates]
        if tied_candidates:
            yield f"{winner.model} does not differ significantly from {format_values(tied_candidates)} on {label}."

        winner_value = self._primary_rows.filter(model=winner.model)["value"][0]
        better_built_ins = self._primary_rows.filter(
            pl.col("model").is_in(list(criteria.built_in)), criteria.metric.sign * pl.col("diff") > winner.gain
        )
        for model, value in better_built_ins.select("model", "value").iter_rows():
            yield f"The built-in {model} beats {winner.model}: {label} is {value:.4f} against {winner_value:.4f}."

    def _describe_lost_segments(self, model: str) -> Iterator[str]:
        """Describe the segments in which `model` is significantly worse than the baseline, worst first."""
        criteria = self._criteria
        for by, metric in self._evidence.segments_ranked_by.items():
            rows = _select_rows(self._evidence.segment_comparison, by=by, model=model, metric=metric, k=criteria.k)
            sign = self._evidence.signs[metric]
            best_case_gain = sign * pl.col("ci_high" if sign > 0 else "ci_low")
            lost_rows = rows.filter(best_case_gain < 0).sort(sign * pl.col("diff"))
            if lost_rows.height:
                segments = format_values(lost_rows["segment"], 5)
                yield f"{model} loses to {criteria.baseline} on {format_metric(metric, criteria.k)} in {by} {segments}."

    def _describe_runners_up(self, runners_up: Sequence[_Assessment]) -> list[str]:
        """Return the runners-up's reasons or, if there are many, a summary by status. Doubts are always included."""
        if len(runners_up) <= _MAX_DETAILED_RUNNERS_UP:
            return [reason for runner_up in runners_up for reason in runner_up.reasons]
        headings = {
            _CandidateStatus.PASSED: "Also pass",
            _CandidateStatus.OPEN: f"Not shown to be better than {self._criteria.baseline}",
            _CandidateStatus.FAILED: "Worse, or outside a guardrail or floor",
        }
        sentences = []
        for status, heading in headings.items():
            models = [runner_up.model for runner_up in runners_up if runner_up.status is status]
            if models:
                sentences.append(f"{heading}: {format_values(models, 100)}.")
        reasons = [" ".join(sentences)] if sentences else []
        for runner_up in runners_up:
            if runner_up.status is _CandidateStatus.DOUBTED:
                reasons += runner_up.reasons
        return reasons
