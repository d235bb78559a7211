"""The stages of a ranking job, in order.

    Dataset -> EventProfile -> Plan -> ShardAggregates -> Aggregates -> comparison and verdict -> RunStore

Each shard goes from ground truth to matches, query scores and aggregates in `engine.scoring`.
"""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from recoeval.engine.aggregates import ShardAggregates, merge_shards
from recoeval.engine.plan import Plan
from recoeval.engine.runners.memory import Footprint
from recoeval.engine.scoring import score_shard
from recoeval.engine.shard import Shard
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.threads import validate_not_forked
from recoeval.errors import UsageError
from recoeval.inputs.dataset import Dataset, open_dataset
from recoeval.pipeline.comparison import compare_models
from recoeval.pipeline.event_profile import is_holdout, profile_events
from recoeval.pipeline.examples import ExampleSelector, add_examples, keep_winner_examples
from recoeval.pipeline.history_needs import find_earliest_needed
from recoeval.pipeline.job import Aggregates, Job
from recoeval.pipeline.job_validation import collect_diagnostics, validate_job_dataset, validate_scores
from recoeval.pipeline.metric_selection import compile_metrics
from recoeval.pipeline.models import find_model_tables
from recoeval.pipeline.outcome_columns import add_outcome_fields
from recoeval.pipeline.per_user_sink import PerUserSink
from recoeval.pipeline.planning import build_plan
from recoeval.pipeline.preconditions import check_preconditions
from recoeval.pipeline.scored_job import ScoredJob
from recoeval.pipeline.session import Session, run_in_session
from recoeval.pipeline.summary import summarize_job
from recoeval.pipeline.unmatchable import rescore_unmatchable_slots
from recoeval.result_types import Result
from recoeval.results.store.base import RunStore
from recoeval.validation.attributes import validate_attribute_tables

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ShardScores:
    """What the scoring of a shard returns: its aggregates, and its shortlist of users for `--examples`."""

    aggregates: ShardAggregates
    shortlist: list[pl.DataFrame]


def run_job(job: Job, store: RunStore | None = None) -> Result:
    """Run a job for one date and, if `store` is given, commit its result there."""
    date = job.schedule.date if job.schedule else None
    with store.create_run(date) if store else nullcontext() as writer:
        result = keep_winner_examples(evaluate_job(job, PerUserSink(writer) if writer else None))
        if writer is None:
            return result
        logger.info("Storing the result")
        return Result(result.tables, result.metadata, writer.write_result(result.tables, result.metadata))


def evaluate_job(job: Job, sink: PerUserSink | None) -> Result:
    """Return the result of a job for one date. With a `sink`, the per-user rows go there and not into the result."""
    if job.is_off_policy:
        from recoeval.pipeline.off_policy.stages import estimate_job

        return compare_models(estimate_job(job, sink), job.settings)
    dataset = open_job_dataset(job)
    footprint = _estimate_footprint(job, keeps_per_user=job.keeps_per_user or sink is not None)
    aggregates = run_in_session(partial(_aggregate_scores, job, sink), job.settings, dataset, job.progress, footprint)
    return compare_models(aggregates, job.settings) if job.is_comparison else aggregates.result


def open_job_dataset(job: Job) -> Dataset:
    """Open the tables of a job, and raise an error for options that they cannot satisfy."""
    validate_not_forked()
    logger.info("Opening inputs")
    job.progress("Opening inputs", 0, 1)
    _validate_queried_inputs(job)
    recommendations = job.sources.recommendations.items()
    tables = {name: source for name, source in recommendations if not isinstance(source, RecommendationSource)}
    sources = replace(job.sources, recommendations=tables)
    dataset = open_dataset(job.settings, sources, partial(find_earliest_needed, job))
    validate_job_dataset(job.settings, dataset)
    return add_outcome_fields(dataset) if job.can_get_verdict and is_holdout(job.settings, dataset) else dataset


def _validate_queried_inputs(job: Job) -> None:
    for name in ("train", "users", "items"):
        has_query = name not in job.sources.recommendations and job.settings.reading.get_query(name, name)
        if has_query and getattr(job.sources, name) is None:
            raise UsageError(f"{name} has a `--query` but no database. Pass its URL in `--{name}`.")


def _aggregate_scores(job: Job, sink: PerUserSink | None, session: Session) -> Aggregates:
    events = profile_events(session.settings, session.dataset, session.runner)
    logger.info("Profiled the events: window %s", events.windows[0])
    validate_attribute_tables(session.dataset, session.runner, session.items)
    session = session.split_for_anchors(events.volume.count_events(events.windows[0]) if events.volume else None)
    tables = find_model_tables(session)
    keeps_per_user = sink is not None or (job.keeps_per_user and not session.runner.is_remote)
    plan = build_plan(job, session, events, tables, keeps_per_user=keeps_per_user)
    logger.info("Planned %d model(s) at K = %s", len(plan.sources), plan.ks)
    selector = ExampleSelector.from_plan(session, events, plan) if plan.options.examples else None
    scores = _score_shards(session, plan, sink, selector)
    scored_job = ScoredJob(job, session, events, plan, tables, scores.aggregates)
    validate_scores(scored_job)
    scored_job = replace(scored_job, totals=rescore_unmatchable_slots(session, plan, scored_job.totals))
    diagnostics = collect_diagnostics(scored_job)
    findings = check_preconditions(scored_job, diagnostics) if events.is_holdout else []
    logger.info("Checked %d precondition(s)", len(findings))
    aggregates = summarize_job(scored_job, diagnostics, findings)
    if selector:
        return aggregates._replace(result=add_examples(aggregates.result, scored_job, selector, scores.shortlist))
    return aggregates


def _score_shards(
    session: Session, plan: Plan, sink: PerUserSink | None, selector: ExampleSelector | None
) -> _ShardScores:
    runner = session.runner
    if sink:
        # After a survey of the ids, the shards are scored a second time.
        sink.delete_rows()
    return merge_shards(runner.map(partial(_score_and_write, plan, sink, selector), "Scoring"))


def _score_and_write(
    plan: Plan, sink: PerUserSink | None, selector: ExampleSelector | None, shard: Shard
) -> _ShardScores:
    aggregates = score_shard(replace(plan, keeps_per_user=True) if selector else plan, shard)
    shortlist = selector.build_shortlist(aggregates.per_user) if selector else []
    if sink:
        sink.write_rows(aggregates.per_user, is_sharded=plan.is_sharded)
    if sink or not plan.keeps_per_user:
        aggregates = replace(aggregates, per_user=[])
    return _ShardScores(aggregates, shortlist)


def _estimate_footprint(job: Job, *, keeps_per_user: bool) -> Footprint:
    settings = job.settings
    program = compile_metrics(settings)
    cell_count = max(1, len(settings.ground_truth.window)) * max(1, len(settings.scoring.k)) * job.model_count
    # A per-user row also has its counts of positives, slots and hits.
    values_per_user = cell_count * (len(program.per_user) + 3) if keeps_per_user or settings.scoring.examples else 0
    return Footprint(values_per_user, program.reads_slots or settings.scoring.per_item)
