"""The preconditions of a promotion, and how their stored findings resolve for one comparison."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

import polars as pl

from recoeval.decision.doubts import Doubt, DoubtCode

type FindingStatus = Literal["passed", "failed", "unverified"]

# What holds when a precondition passes.
PASSED_MESSAGES: dict[DoubtCode, str] = {
    "dated_after": "No date in the path or the columns of the recommendations is after --generated-at.",
    "foresight": "The lists do not predict new users' positives better than a model without a leak can.",
    "train_overlap": "The test set is not part of the training table.",
    "different_users": "The models serve mostly the same users.",
    "low_ratings": "The lowest rating is not a positive.",
    "logging_bias": "The event log has no propensity column.",
    "rank_against_score": "The scores and the hits do not suggest that the lists are in reverse order.",
    "only_positives": "The lists hold items that are not positives.",
    "repeated_items": "The lists seldom repeat an item.",
    "baseline_fell": "The baseline is not in an unusual fall.",
    "unequal_coverage": "Both models serve the same users, with lists of the same length and time.",
    "tie_order": "No hit ties with another item.",
    "ambiguous_outcome": "No column without a role can be the outcome.",
    "few_effective_rewards": "The estimate rests on enough rewards for its interval.",
    "low_support": "The weights do not show that the log lacks the model's items.",
    "excess_weight": "The mean weight is not too high for correct propensities.",
}
FINDING_SCHEMA = pl.Schema(
    {
        "code": pl.String(),
        "model": pl.String(),
        "status": pl.String(),
        "message": pl.String(),
        "count": pl.Int64(),
        "other": pl.String(),
    }
)
# Of several findings for one precondition, the first in this order counts.
_STATUS_PRECEDENCE = ("failed", "unverified", "passed")


@dataclass(frozen=True)
class Precondition:
    """One precondition of a promotion, as a verdict reports it.

    Attributes:
        code: The identifier that `--accept` takes.
        model: The model concerned, or None for the events.
        status: `accepted` is a failure that `--accept` waives. `unverified` means that the inputs cannot show it.
        message: What was observed, or what would verify it.
    """

    code: DoubtCode
    model: str | None
    status: Literal["passed", "failed", "accepted", "unverified"]
    message: str


@dataclass(frozen=True)
class Finding:
    """The outcome of one check, independent of the baseline and of `--accept`. The fields are those of `Doubt`."""

    code: DoubtCode
    model: str | None
    status: FindingStatus
    message: str
    count: int = 0
    other: str | None = None

    @classmethod
    def from_doubt(cls, doubt: Doubt) -> Finding:
        """Return the failed finding that `doubt` describes."""
        return cls(doubt.code, doubt.model, "failed", doubt.message, doubt.count, doubt.other)

    def to_doubt(self) -> Doubt:
        """Return a failed finding as a doubt."""
        return Doubt(self.code, self.model, self.message, self.count, self.other)

    def applies_to(self, candidate: str, baseline: str) -> bool:
        """Return whether this finding concerns the comparison of `candidate` with `baseline`."""
        return self.to_doubt().applies_to(candidate, baseline)


def build_findings(
    code: DoubtCode,
    subjects: Iterable[str | None],
    doubts: Iterable[Doubt],
    unverified: Mapping[str | None, str] | None = None,
) -> list[Finding]:
    """Return the findings of one check.

    Args:
        code: The check.
        subjects: The models that were checked, or None for the events.
        doubts: The failures.
        unverified: For each subject that the inputs cannot verify, what would verify it.

    Returns:
        The failures, and a finding for each subject that has no failure against every other model.
    """
    unverified = unverified or {}
    findings = [Finding.from_doubt(doubt) for doubt in doubts]
    failed_subjects = {finding.model for finding in findings if finding.other is None}
    for subject in subjects:
        if subject not in failed_subjects:
            status: FindingStatus = "unverified" if subject in unverified else "passed"
            findings.append(Finding(code, subject, status, unverified.get(subject, PASSED_MESSAGES[code])))
    return findings


def select_doubts(findings: Iterable[Finding]) -> list[Doubt]:
    """Return the failed findings."""
    return [finding.to_doubt() for finding in findings if finding.status == "failed"]


def resolve_preconditions(
    findings: Sequence[Finding], candidates: Sequence[str], baseline: str, accepted_codes: Collection[str]
) -> list[Precondition]:
    """Return the findings that concern any candidate, without those that a failure of the same check contradicts."""
    relevant = [finding for finding in findings if any(finding.applies_to(model, baseline) for model in candidates)]
    contradicted = {
        (finding.code, subject)
        for finding in relevant
        if finding.status == "failed"
        for subject in (finding.model, finding.other)
    }
    preconditions = []
    for finding in relevant:
        if finding.status == "failed" and finding.code in accepted_codes:
            preconditions.append(Precondition(finding.code, finding.model, "accepted", finding.message))
        elif finding.status == "failed" or (finding.code, finding.model) not in contradicted:
            preconditions.append(Precondition(finding.code, finding.model, finding.status, finding.message))
    return preconditions


def merge_findings(findings_by_date: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Return, for each check and subject, the first of the worst findings of several dates."""
    merged: dict[tuple[str, str | None, str | None], Finding] = {}
    for status in _STATUS_PRECEDENCE:
        for date, findings in findings_by_date.items():
            for finding in findings:
                if finding.status == status:
                    message = f"On {date}: {finding.message}" if status == "failed" else finding.message
                    merged.setdefault((finding.code, finding.model, finding.other), replace(finding, message=message))
    return list(merged.values())


def build_findings_table(findings: Iterable[Finding]) -> pl.DataFrame:
    """Return the `findings` result table."""
    return pl.DataFrame([asdict(finding) for finding in findings], schema=FINDING_SCHEMA)


def parse_findings_table(table: pl.DataFrame) -> list[Finding]:
    """Return the rows of a `findings` result table."""
    return [Finding(**row) for row in table.iter_rows(named=True)]
