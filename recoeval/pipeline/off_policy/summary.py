"""Builds the tables, the findings and the metadata of an off-policy job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from recoeval.decision import support
from recoeval.decision.doubts import Doubt
from recoeval.decision.preconditions import Finding, build_findings, select_doubts
from recoeval.diagnostics import Diagnostic, build_diagnostics_table
from recoeval.engine.off_policy.scoring import LOGGED, EstimationPlan, ModelCounts, ShardEstimates
from recoeval.engine.off_policy.weights import MIN_BIN_EXPONENT
from recoeval.metrics import find_metric
from recoeval.metrics.estimators import ESTIMATOR_MEANINGS, ESTIMATOR_TERMS, RATIO_FORMULAS
from recoeval.pipeline.baseline_history import check_baseline_history
from recoeval.pipeline.breakdowns import diagnose_joined_labels
from recoeval.pipeline.count_tables import build_volume_table
from recoeval.pipeline.event_profile import EventProfile
from recoeval.pipeline.job import Aggregates, Job
from recoeval.pipeline.metric_values import build_sort_key
from recoeval.pipeline.preconditions import check_generation_dates
from recoeval.pipeline.segment_tables import build_segment_tables, diagnose_empty_breakdowns
from recoeval.pipeline.session import Session
from recoeval.pipeline.summary import build_finding_tables, concat_per_user, diagnose_doubts
from recoeval.result_types import Result
from recoeval.results import schemas
from recoeval.results.metadata import Primary, RankingMetadata
from recoeval.results.store.history import build_trend_table
from recoeval.statistics import estimates
from recoeval.statistics.differences import Uncertainty
from recoeval.statistics.distributions import compute_t_quantile
from recoeval.statistics.intervals import add_intervals

_CELL_COLUMNS = ["by", "segment", "model", "window", "k"]


@dataclass(frozen=True)
class EstimatedJob:
    """An off-policy job after its shards were processed. The attributes are as in `ScoredJob`."""

    job: Job
    session: Session
    events: EventProfile
    plan: EstimationPlan
    totals: ShardEstimates

    def get_model_counts(self, model: str) -> ModelCounts:
        """Return a model's counts in the deciding window."""
        return self.totals.models[model, self.plan.windows[0].name]


def summarize_estimates(estimated: EstimatedJob, diagnostics: Sequence[Diagnostic]) -> Aggregates:
    """Return the result of an off-policy job, without a verdict."""
    plan, totals, events = estimated.plan, estimated.totals, estimated.events
    alpha = estimated.job.settings.scoring.alpha
    metadata = _build_metadata(estimated)
    values, covariances = _compute_values(plan, totals)
    mean_weights = estimates.add_std_errors(values.filter(by="", metric="mean_weight"), covariances)
    weights = _build_weights_table(totals, mean_weights)
    covariances = estimates.scale_covariances(covariances, weights)
    values = estimates.add_std_errors(values.filter(pl.col("metric").is_in(list(ESTIMATOR_MEANINGS))), covariances)
    uncertainty = Uncertainty.from_values(values, covariances, totals.moments.win_loss_counts, totals.permutation_sums)
    values = add_intervals(values, {name: find_metric(name).bounds for name in ESTIMATOR_MEANINGS}, alpha)
    values = values.select(list(schemas.SEGMENTS))
    tables = {
        "summary": values.filter(by="").drop("by", "segment"),
        "windows": events.build_windows_table(),
        "population": _build_population_table(plan, totals),
        "volume": build_volume_table(events.volume, events.windows),
        "weights": weights,
        "weight_bins": _build_weight_bins_table(plan, totals),
    }
    if plan.breakdowns:
        tables |= build_segment_tables(
            values.filter(pl.col("by") != ""), tables["summary"], uncertainty, metadata, alpha
        )
        diagnostics = [
            *diagnostics,
            *diagnose_empty_breakdowns(tables["segments"]),
            *diagnose_joined_labels(plan.breakdowns),
        ]

    findings = _check_support(estimated, mean_weights.filter(window=plan.windows[0].name))
    if schedule := estimated.job.schedule:
        traffic = {window: counts.slots for window, counts in totals.windows.items()}
        tables["trend"] = build_trend_table(tables, values.clear(), traffic, plan.baseline)
        findings += check_baseline_history(schedule, tables["trend"], metadata)
    if events.is_holdout:
        model_tables = [policy.table for policy in plan.policies.values()]
        findings += check_generation_dates(estimated.session, model_tables, list(plan.policies))
    tables |= build_finding_tables(findings)
    doubt_diagnostics = diagnose_doubts(select_doubts(findings), plan.baseline)
    tables["diagnostics"] = build_diagnostics_table([*diagnostics, *doubt_diagnostics])
    read_per_user = partial(concat_per_user, totals.per_user) if totals.per_user else None
    return Aggregates(Result(tables, metadata, read_per_user), uncertainty)


def _compute_values(plan: EstimationPlan, totals: ShardEstimates) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the estimates and the mean weight of every cell, and their covariances."""
    index = [*_CELL_COLUMNS, "users", "weight", "df"]
    cells = totals.moments.get_means().pivot("term", index=index, values="mean")
    covariances = pl.concat(
        [
            estimates.compute_mean_covariances(totals.moments).filter(metric="ips"),
            estimates.compute_formula_covariances(totals.moments, cells, RATIO_FORMULAS, ESTIMATOR_TERMS),
        ]
    )
    values = cells.with_columns(**RATIO_FORMULAS).unpivot(list(ESTIMATOR_TERMS), index=index, variable_name="metric")
    # A user's weight is their number of requests.
    values = values.with_columns(requests=pl.col("weight").cast(pl.Int64))
    order = [
        build_sort_key("by", ["", *(breakdown.name for breakdown in plan.breakdowns)]),
        "segment",
        build_sort_key("window", [window.name for window in plan.windows]),
        build_sort_key("model", plan.models),
        build_sort_key("metric", ESTIMATOR_TERMS),
    ]
    return values.sort(order), covariances


def _build_population_table(plan: EstimationPlan, totals: ShardEstimates) -> pl.DataFrame:
    rows = []
    for window, model in product(plan.windows, plan.models):
        window_counts, counts = totals.windows[window.name], totals.models[model, window.name]
        rows.append(
            {
                "model": model,
                "window": window.name,
                "evaluated": window_counts.requests,
                "unserved": counts.unserved_requests,
                "served_no_hit": window_counts.requests - counts.unserved_requests - counts.rewarded_requests,
                "no_positives": 0,
                "positives": window_counts.rewarded_slots,
            }
        )
    return schemas.conform_to_schema(pl.DataFrame(rows), schemas.POPULATION)


def _build_weights_table(totals: ShardEstimates, mean_weights: pl.DataFrame) -> pl.DataFrame:
    rows = []
    for model, window, mean_weight in mean_weights.select("model", "window", "value").iter_rows():
        sums = totals.models[model, window].weights
        terms = sums.reward_terms
        factor = support.compute_std_error_factor(terms, totals.models[LOGGED, window].weights.reward_terms)
        rows.append(
            (model, window, sums.effective_sample_size, terms.effective_count, mean_weight, sums.max_weight, factor)
        )
    return pl.DataFrame(rows, list(schemas.WEIGHTS), orient="row")


def _build_weight_bins_table(plan: EstimationPlan, totals: ShardEstimates) -> pl.DataFrame:
    frames = []
    for window, model in product(plan.windows, plan.models):
        slot_counts, rewards = totals.models[model, window.name].weights.histogram
        lower_bounds = 2.0 ** (np.arange(len(slot_counts)) + MIN_BIN_EXPONENT)
        bins = {"min_weight": lower_bounds, "slots": slot_counts, "weighted_reward": rewards}
        frames.append(pl.DataFrame({"model": model, "window": window.name} | bins))
    return pl.concat(frames).filter(pl.col("slots") > 0)


def _check_support(estimated: EstimatedJob, mean_weights: pl.DataFrame) -> list[Finding]:
    """Return the findings on each model's weights. `mean_weights` has the rows of the deciding window."""
    plan, settings = estimated.plan, estimated.job.settings
    slot_count = estimated.totals.windows[plan.windows[0].name].slots
    margins = compute_t_quantile(mean_weights["df"], 1 - settings.scoring.alpha) * mean_weights["std_error"]
    logged_terms = estimated.get_model_counts(LOGGED).weights.reward_terms
    reward_doubts: list[Doubt] = []
    support_doubts: list[Doubt] = []
    excess_doubts: list[Doubt] = []
    for model, value, margin in mean_weights.select("model", "value", margin=margins.fill_null(0.0)).iter_rows():
        sums = estimated.get_model_counts(model).weights
        mean_weight = support.MeanWeight(value, value - margin, value + margin)
        reward_doubts += support.check_effective_rewards(model, sums.reward_terms, logged_terms)
        excess_doubts += support.check_excess_weight(model, mean_weight)
        doubts = (
            [] if plan.slots.has_propensities else [*support.check_shown_share(model, sums.shown_count, slot_count)]
        )
        is_clipped = sums.max_weight >= plan.weighting.max_weight
        support_doubts += doubts or support.check_weight_support(model, mean_weight, is_clipped=is_clipped)
    return [
        *build_findings("few_effective_rewards", plan.models, reward_doubts),
        *build_findings("low_support", plan.policies, support_doubts),
        *build_findings("excess_weight", plan.policies, excess_doubts),
    ]


def _describe_weighting(plan: EstimationPlan) -> str:
    """Return the sentence that states the unit of the estimates, the weights and their assumption."""
    unit = "request" if plan.slots.has_requests else "slot"
    if not len(plan.weighting.examination):
        method = "propensities. Assumes that a slot's reward does not depend on the other slots"
    elif plan.slots.has_propensities:
        method = "propensities and examination. Assumes that any item can be shown at any position"
    else:
        method = "examination. Assumes that the models reorder the shown items"
    return f"Reward per {unit}, weighted by {method}."


def _build_metadata(estimated: EstimatedJob) -> RankingMetadata:
    job, plan = estimated.job, estimated.plan
    return RankingMetadata(
        command="estimate",
        weighting=_describe_weighting(plan),
        holdout=estimated.events.is_holdout,
        models=plan.models,
        built_in=[LOGGED],
        baseline=plan.baseline,
        primary=Primary(metric="ips", k=None),
        segments_ranked_by={breakdown.name: "ips" for breakdown in plan.breakdowns},
        meanings=ESTIMATOR_MEANINGS,
        signs=dict.fromkeys(ESTIMATOR_MEANINGS, 1),
        positives_are=estimated.events.relevance.description,
        graded=False,
        per_request=True,
        settings=job.serialize_settings(),
        inputs=estimated.session.dataset.describe_tables(),
        date=job.schedule.date.isoformat() if job.schedule else None,
        templates=job.schedule.templates if job.schedule else {},
        model_templates=job.schedule.model_templates if job.schedule else {},
    )
