"""Sensitivity checks: whether a passing candidate is worse under another interpretation of the inputs."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from recoeval.decision.checks import ROUNDING_TOLERANCE
from recoeval.decision.doubts import DoubtCode
from recoeval.decision.preconditions import PASSED_MESSAGES, Finding
from recoeval.metrics import Metric
from recoeval.metrics.estimators import ESTIMATOR_MEANINGS
from recoeval.statistics.significance import add_margin_columns, compute_one_sided_p_values

# How to resolve each check's failure.
_ADVICE: dict[DoubtCode, str] = {
    "unequal_coverage": (
        "Check that both models have the same users, list length, timestamps and item id format. Gaps in the "
        "baseline's ranks count as lost rows: if a filter caused them, number its ranks again."
    ),
    "tie_order": "Give every item of a list its own score or rank.",
    "ambiguous_outcome": "If that column is the outcome, name it with --column relevance=NAME or --column rating=NAME.",
}
SENSITIVITY_CODES = tuple(_ADVICE)
# The more of the baseline is missing, the less data remains to show a significant loss. If under this share of the
# candidate's score is on comparable slots, the candidate must pass a non-inferiority test instead.
_MIN_COMPARABLE_SHARE = 0.6
_NON_INFERIORITY_MARGIN = 0.1


def select_scopes(sensitivity: pl.DataFrame, candidate: str, baseline: str) -> pl.DataFrame:
    """Return the `code` and `interpretation` of each interpretation that changes one of two models' values."""
    is_in_pair = (pl.col(name).is_in([candidate, baseline]).fill_null(True) for name in ("model", "baseline"))
    scopes = sensitivity.filter(pl.col("metric").is_null(), *is_in_pair)
    return scopes.select("code", "interpretation").unique(maintain_order=True)


@dataclass(frozen=True)
class SensitivityTest:
    """Tests whether a candidate is significantly worse than the baseline less a negative `min_lift`, one-sided.

    Attributes:
        sensitivity: The result table of that name.
        values: Each `model`'s `value` and `users` for the primary metric as the inputs were read, by date.
        metric: The primary metric.
        k: Its cutoff.
        label: Both, as in "f1@10".
        alpha: The significance level.
        min_lift: The required lift.
    """

    sensitivity: pl.DataFrame
    values: pl.DataFrame
    metric: Metric
    k: int | None
    label: str
    alpha: float
    min_lift: float

    def check_candidate(self, candidate: str, baseline: str, accepted_codes: Collection[str]) -> list[Finding]:
        """Return a finding for each interpretation that applies to the two models, and for each check without one.

        If all pass, the combinations of interpretations without `accepted_codes` are tested too, since one fault can
        mask another.
        """
        if self.metric.name in ESTIMATOR_MEANINGS:
            # The interpretations are defined for ranking metrics only.
            return []
        scopes = select_scopes(self.sensitivity, candidate, baseline)
        findings = []
        for code in SENSITIVITY_CODES:
            interpretations = scopes.filter(code=code)["interpretation"]
            if interpretations.is_empty():
                findings.append(Finding(code, candidate, "passed", PASSED_MESSAGES[code], other=baseline))
            findings += [self._check_interpretation(code, text, candidate, baseline) for text in interpretations]
        if any(finding.status == "failed" for finding in findings):
            return findings
        for joined_codes, interpretation in scopes.filter(~pl.col("code").is_in(SENSITIVITY_CODES)).iter_rows():
            codes = joined_codes.split(",")
            if set(codes).isdisjoint(accepted_codes):
                combined = [self._check_interpretation(code, interpretation, candidate, baseline) for code in codes]
                findings += [finding for finding in combined if finding.status != "passed"]
        return findings

    def _select_rows(self, candidate: str, baseline: str, **keys: str) -> pl.DataFrame:
        is_deciding = pl.col("k").eq_missing(self.k) & (pl.col("metric") == self.metric.name)
        return self.sensitivity.filter(is_deciding, model=candidate, baseline=baseline, **keys)

    def _is_mostly_comparable(self, candidate: str, baseline: str) -> bool:
        """Return whether enough of the candidate's score, summed over the users, remains under equal coverage."""
        # Over several dates, the sensitivity table has the mean value and the largest number of users.
        total_score = pl.col("value").mean().abs() * pl.max("users")
        comparable_rows = self._select_rows(candidate, baseline, code="unequal_coverage")
        comparable_score, score = (
            rows.select(total_score.fill_null(0)).item()
            for rows in (comparable_rows, self.values.filter(model=candidate))
        )
        return bool(comparable_score >= _MIN_COMPARABLE_SHARE * score)

    def _test_margin(self, rows: pl.DataFrame, margin: float) -> tuple[float, float | None]:
        """Return by how much the candidate in `rows` exceeds the lift `margin`, and the p-value of that excess."""
        tested = add_margin_columns(rows, pl.lit(self.metric.sign), margin)
        return tested["excess"][0], compute_one_sided_p_values(tested)[0]

    def _check_interpretation(self, code: DoubtCode, interpretation: str, candidate: str, baseline: str) -> Finding:
        rows = self._select_rows(candidate, baseline, interpretation=interpretation)
        if rows.is_empty():
            message = (
                f"The stored result does not compare {candidate} with {baseline} on {self.label} for the case that "
                f"{interpretation}. Compare from the inputs."
            )
            return Finding(code, candidate, "failed", message, 1, baseline)
        if rows["diff"].has_nulls():
            message = f"No user remains to compare {candidate} with {baseline} if {interpretation}."
            if code == "unequal_coverage":
                return Finding("different_users", candidate, "failed", message, 1, baseline)
            return Finding(code, candidate, "unverified", message, 0, baseline)
        row = rows.row(0, named=True)
        margin = min(self.min_lift, 0.0)
        excess, p_better = self._test_margin(rows, margin)
        is_worse = excess < -ROUNDING_TOLERANCE and p_better is not None and 1 - p_better <= self.alpha
        values = f"{self.label} is {row['value']:.4f} against {row['baseline_value']:.4f}"
        if is_worse:
            message = f"{candidate} is worse than {baseline} if {interpretation}: {values}. {_ADVICE[code]}"
            return Finding(code, candidate, "failed", message, row["users"], baseline)
        if code == "unequal_coverage" and not self._is_mostly_comparable(candidate, baseline):
            _, p_value = self._test_margin(rows, margin - _NON_INFERIORITY_MARGIN)
            if p_value is None or p_value > self.alpha:
                message = (
                    f"{candidate} may be over {_NON_INFERIORITY_MARGIN:.0%} worse than {baseline} if {interpretation}, "
                    f"which leaves under {_MIN_COMPARABLE_SHARE:.0%} of its score: {values}. {_ADVICE[code]}"
                )
                return Finding(code, candidate, "failed", message, row["users"], baseline)
        message = f"{candidate} is not significantly worse than {baseline} if {interpretation}: {values}."
        return Finding(code, candidate, "passed", message, row["users"], baseline)
