"""The stages of an off-policy job that differ from those of a ranking job, in order.

    Dataset -> EventProfile -> EstimationPlan -> ShardEstimates -> Aggregates

Each shard goes from logged requests to weights and aggregates in `engine.off_policy.scoring`.
"""

import logging
from dataclasses import replace
from functools import partial

from recoeval.diagnostics import Diagnostic
from recoeval.engine.aggregates import merge_shards
from recoeval.engine.off_policy.policies import RankedPolicy
from recoeval.engine.off_policy.scoring import EstimationPlan, ShardEstimates, estimate_shard
from recoeval.engine.runners.memory import Footprint
from recoeval.engine.shard import Shard
from recoeval.engine.threads import validate_not_forked
from recoeval.errors import DataError, format_count
from recoeval.pipeline.event_profile import profile_events
from recoeval.pipeline.job import Aggregates, Job
from recoeval.pipeline.job_validation import validate_job_dataset
from recoeval.pipeline.off_policy.planning import (
    build_empty_window_error,
    build_estimation_plan,
    open_estimation_dataset,
)
from recoeval.pipeline.off_policy.summary import EstimatedJob, summarize_estimates
from recoeval.pipeline.per_user_sink import PerUserSink
from recoeval.pipeline.session import Session, run_in_session
from recoeval.validation.attributes import validate_attribute_tables
from recoeval.validation.id_overlap import validate_shared_ids
from recoeval.validation.recommendations import diagnose_scan, validate_scan

logger = logging.getLogger(__name__)


def estimate_job(job: Job, sink: PerUserSink | None) -> Aggregates:
    """Return the estimates of a job for one date. With a `sink`, the per-user rows go there."""
    validate_not_forked()
    logger.info("Opening inputs")
    job.progress("Opening inputs", 0, 1)
    dataset = open_estimation_dataset(job)
    validate_job_dataset(job.settings, dataset)
    # Each model has two sums per request, and a user has several requests.
    footprint = Footprint(values_per_user=4 * (job.model_count + 1), keeps_slots=True)
    return run_in_session(partial(_aggregate_estimates, job, sink), job.settings, dataset, job.progress, footprint)


def _aggregate_estimates(job: Job, sink: PerUserSink | None, session: Session) -> Aggregates:
    runner = session.runner
    events = profile_events(session.settings, session.dataset, runner, reads_gains=False)
    logger.info("Profiled the events: window %s", events.windows[0])
    validate_attribute_tables(session.dataset, runner, session.items)
    keeps_per_user = sink is not None or (job.keeps_per_user and not runner.is_remote)
    plan = build_estimation_plan(session, events, keeps_per_user=keeps_per_user)
    logger.info("Planned %d model(s) on %d position(s)", len(plan.policies), plan.slots.depth)
    if sink:
        # After a survey of the ids, the shards are processed a second time.
        sink.delete_rows()
    is_sharded = runner.shard_count > 1 or runner.is_remote
    totals = merge_shards(runner.map(partial(_estimate_and_write, plan, sink, is_sharded), "Weighting"))
    estimated = EstimatedJob(job, session, events, plan, totals)
    _validate_requests(estimated)
    _validate_policies(estimated)
    return summarize_estimates(estimated, _collect_diagnostics(estimated))


def _estimate_and_write(
    plan: EstimationPlan, sink: PerUserSink | None, is_sharded: bool, shard: Shard
) -> ShardEstimates:
    estimates = estimate_shard(plan, shard)
    if sink is None:
        return estimates
    sink.write_rows(estimates.per_user, is_sharded=is_sharded)
    return replace(estimates, per_user=[])


def _validate_requests(estimated: EstimatedJob) -> None:
    dataset = estimated.session.dataset
    assert dataset.events is not None
    for window in estimated.plan.windows:
        counts = estimated.totals.windows.get(window.name)
        if counts is None:
            raise build_empty_window_error(dataset, window)
        if counts.repeating_requests:
            raise DataError(
                f"{dataset.events.label}: {dataset.events.get_source_column('rank')!r} repeats a position in "
                f"{format_count(counts.repeating_requests, 'request')}, such as {min(counts.repeating_examples)}. "
                "Write one row per shown slot, with its reward in that row, and give each request its own id."
            )


def _validate_policies(estimated: EstimatedJob) -> None:
    session = estimated.session
    for model, policy in estimated.plan.policies.items():
        counts = estimated.get_model_counts(model)
        if isinstance(policy, RankedPolicy) and policy.key_roles:
            validate_scan(session.dataset.get_model_table(policy.table), counts.scan)
        if not counts.weights.weight_sum and not session.settings.scoring.allow_no_overlap:
            validate_shared_ids(session.dataset, session.runner, policy.table)


def _collect_diagnostics(estimated: EstimatedJob) -> list[Diagnostic]:
    """Return what was dropped, repaired or looks wrong in the inputs."""
    skipping_count = estimated.totals.windows[estimated.plan.windows[0].name].skipping_requests
    message = "Requests skip a position. The models' items at those positions earn nothing."
    diagnostics = [
        *estimated.session.dataset.diagnostics,
        *estimated.events.diagnostics,
        Diagnostic("skipped_positions", "events", skipping_count, message),
    ]
    for model in estimated.plan.policies:
        counts = estimated.get_model_counts(model)
        diagnostics += diagnose_scan(model, counts.scan)
        message = "Items that a list repeats took a slot and earned nothing."
        diagnostics.append(Diagnostic("repeated_slots", model, counts.repeated_slots, message))
        message = "Logged requests for which this model has no list earn nothing."
        diagnostics.append(Diagnostic("missing_requests", model, counts.unserved_requests, message))
    return diagnostics
