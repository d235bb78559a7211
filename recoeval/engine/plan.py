"""Everything about a job that is resolved once, before any shard is scored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import polars as pl

from recoeval.config.ranking import ScoringSettings
from recoeval.engine.features import ItemFeatures
from recoeval.engine.history import HistoryCounts
from recoeval.engine.query_builders.base import GroundTruthSpec, QueryBuilder
from recoeval.engine.segments import Breakdown
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.unmatchable import UnmatchableRule
from recoeval.engine.windows import Window
from recoeval.metrics.program import MetricProgram


class OutcomeRule(NamedTuple):
    """A reading of one or more columns without a role as the outcome of their event.

    Attributes:
        fields: The columns' fields in the event log's frame.
        is_outcome: Whether an event counts, as an expression of those fields.
        description: The reading, as the end of a sentence.
    """

    fields: tuple[str, ...]
    is_outcome: pl.Expr
    description: str


@dataclass(frozen=True, eq=False)
class EvidencePlan:
    """The evidence that a verdict needs beside the scores.

    Attributes:
        checks_foresight: Whether to count the hits of users without an event before `history_end`.
        history_end: The first timestamp that the models must not have seen.
        outcome_rules: The other readings of the event log under which the models are scored again.
        deciding_program: The deciding metric alone, or no metric if the job computes none that can decide.
        deciding_k: Its cutoff.
        sample_size: The number of queries per shard whose lists are sampled, or 0 if there is nothing to compare.
        sample_depth: The number of leading slots of each sampled list.
        unmatchable_rule: Set for the second scan, which reads every list because the sample has unmatchable ids.
    """

    checks_foresight: bool
    history_end: datetime | None
    outcome_rules: tuple[OutcomeRule, ...]
    deciding_program: MetricProgram
    deciding_k: int | None
    sample_size: int
    sample_depth: int
    unmatchable_rule: UnmatchableRule | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """The immutable description of a job's scoring, which every shard receives.

    Attributes:
        options: The user's scoring options.
        query_builder: Defines the queries.
        ground_truth: Defines the positives.
        models: The sources of the user's models, by name.
        built_in: The sources of the built-in baselines, by name.
        baseline: The model that the others are compared with.
        ks: The cutoffs. None stands for the entire list.
        program: The metrics.
        deciding_metric: The metric of the verdict, or None if the models are not compared.
        catalog_sizes: Each model's number of items, where a metric needs it before the scan.
        collects_items: Whether the scan collects each model's items, to derive the catalogue afterwards.
        breakdowns: The breakdowns of `--by`.
        features: The item features of `ild`.
        histories: For each window, the counts over all shards before it, where a metric or breakdown needs them.
        evidence: What to collect for a verdict, or None if the result cannot get one.
        permutation_seed: The seed of the permutation test, or None if it is not used.
        tracks_returning: Whether to score served, returning users separately, for the history of a scheduled job.
        is_sharded: Whether other shards exist, so that one shard cannot rule anything out for the job.
        keeps_per_user: Whether to keep the per-user rows.
    """

    options: ScoringSettings
    query_builder: QueryBuilder
    ground_truth: GroundTruthSpec
    models: dict[str, RecommendationSource]
    built_in: dict[str, RecommendationSource]
    baseline: str
    ks: list[int | None]
    program: MetricProgram
    deciding_metric: str | None = None
    catalog_sizes: dict[str, int] = field(default_factory=dict)
    collects_items: bool = False
    breakdowns: list[Breakdown] = field(default_factory=list)
    features: ItemFeatures | None = None
    histories: list[HistoryCounts] = field(default_factory=list)
    evidence: EvidencePlan | None = None
    permutation_seed: int | None = None
    tracks_returning: bool = False
    is_sharded: bool = False
    keeps_per_user: bool = False

    @property
    def windows(self) -> list[Window]:
        """The evaluation windows. The first one decides the verdict."""
        return self.ground_truth.windows

    @property
    def sources(self) -> dict[str, RecommendationSource]:
        """All sources by name, the built-in baselines last."""
        return self.models | self.built_in

    @property
    def max_k(self) -> int | None:
        """The largest cutoff, or None if one is the entire list."""
        return None if None in self.ks else max(filter(None, self.ks))

    @property
    def max_finite_k(self) -> int:
        """The largest cutoff that is a number, or 0."""
        return max(filter(None, self.ks), default=0)

    @property
    def reads_slots(self) -> bool:
        """Whether the items of the lists are needed, and not only the hits."""
        return self.program.reads_slots or self.options.per_item

    @property
    def scores_all_lists(self) -> bool:
        """Whether a list without a positive is scored too."""
        return self.options.population == "listed"

    @property
    def weighs_by_queries(self) -> bool:
        """Whether a user's weight in a mean is their number of queries."""
        return self.options.average == "requests"
