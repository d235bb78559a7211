"""Opens the inputs of an off-policy job, and resolves everything that is global about it into an `EstimationPlan`."""

import math
from datetime import datetime

import numpy as np
import polars as pl

from recoeval.config.ranking import Settings
from recoeval.config.values import Duration
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.off_policy.logged_requests import SlotSpec, build_candidate_filter
from recoeval.engine.off_policy.policies import Policy, RankedPolicy, StochasticPolicy
from recoeval.engine.off_policy.scoring import LOGGED, EstimationPlan
from recoeval.engine.off_policy.weights import Weighting
from recoeval.engine.segments import BUILT_IN_BREAKDOWNS, Breakdown
from recoeval.engine.shard import ModelTable
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.volume import LOOK_BACK
from recoeval.engine.windows import Window, resolve_windows
from recoeval.errors import DataError, UsageError, build_unknown_name_error, format_count
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.logged_dataset import get_policy_key_roles, open_logged_dataset
from recoeval.inputs.opening.score_models import is_score_model
from recoeval.inputs.time_selection import resolve_time_selection
from recoeval.pipeline.breakdowns import resolve_breakdowns
from recoeval.pipeline.event_profile import EventProfile
from recoeval.pipeline.job import Job
from recoeval.pipeline.models import find_model_tables
from recoeval.pipeline.session import Session
from recoeval.validation.logged_slots import survey_log, survey_stochastic_policy, validate_common_list


def open_estimation_dataset(job: Job) -> Dataset:
    """Open the log and the policies of `job`."""
    settings = job.settings
    for name, source in job.sources.recommendations.items():
        if isinstance(source, RecommendationSource) or is_score_model(source):
            raise UsageError(f"estimate reads each model from a table, and {name} is none. Write its lists to one.")
    for name in settings.breakdowns:
        if name.lower() in BUILT_IN_BREAKDOWNS:
            raise UsageError(f"estimate has no `--by {name}`. Use a column of the event log, `--users` or `--items`.")
    time_selection = resolve_time_selection(settings, per_request=True, has_train=False)
    since = _find_earliest_needed(settings, time_selection.window_lengths)
    return open_logged_dataset(settings, job.sources, time_selection, since)


def _find_earliest_needed(settings: Settings, window_lengths: tuple[Duration, ...]) -> datetime | None:
    """Return the timestamp before which no row can change the result or its readiness, or None if any row can."""
    if not settings.ground_truth.is_dated:
        return None
    starts = [window.start for window in resolve_windows(window_lengths, settings, None)]
    return min(filter(None, starts)) - LOOK_BACK if all(starts) else None


def build_estimation_plan(session: Session, events: EventProfile, *, keeps_per_user: bool) -> EstimationPlan:
    """Return the plan, after validating the values of the log and of the policies."""
    settings = session.settings
    tables = find_model_tables(session)
    models = [LOGGED, *(table.name for table in tables)]
    if LOGGED in models[1:]:
        raise UsageError(f"A model is named {LOGGED}, like the logging policy. Give it another name in `--recs`.")
    baseline = settings.verdict.baseline or LOGGED
    if baseline not in models:
        raise build_unknown_name_error("model for `--baseline`", baseline, models)

    breakdowns = resolve_breakdowns(session)
    slots = _build_slot_spec(session, events, breakdowns)
    examination = settings.off_policy.examination
    if examination and len(examination) < slots.depth:
        raise UsageError(
            f"`--examination` has {format_count(len(examination), 'value')}, and the event log has the positions "
            f"{slots.first_position} to {slots.first_position + slots.depth - 1}. Pass one value for each position."
        )
    if examination:
        _validate_no_position_breakdown(session.dataset, breakdowns)
    return EstimationPlan(
        windows=events.windows,
        slots=slots,
        weighting=Weighting(np.array(examination, np.float64), settings.off_policy.max_weight or math.inf),
        policies={table.name: _build_policy(session, table) for table in tables},
        baseline=baseline,
        breakdowns=breakdowns,
        permutation_seed=settings.verdict.seed if settings.verdict.test == "permutation" else None,
        keeps_per_user=keeps_per_user,
    )


def _validate_no_position_breakdown(dataset: Dataset, breakdowns: list[Breakdown]) -> None:
    assert dataset.events is not None
    position_field = dataset.events.find_attribute_field(dataset.events.get_source_column("rank"))
    for breakdown in breakdowns:
        if breakdown.source == "events" and breakdown.field == position_field:
            raise UsageError(
                f"`--examination` credits a logged slot to any position of a model, so `--by {breakdown.name}` would "
                "not show the model's positions. Omit one of the two."
            )


def build_empty_window_error(dataset: Dataset, window: Window) -> DataError:
    """Return the error for a window without a request."""
    assert dataset.events is not None
    return DataError(f"{dataset.events.label} has 0 requests in the window {window}. Check the dates.")


def _build_slot_spec(session: Session, events: EventProfile, breakdowns: list[Breakdown]) -> SlotSpec:
    settings, log = session.settings, session.dataset.events
    assert log is not None
    has_requests = log.has_role("request")
    row_filter = pl.any_horizontal(
        build_candidate_filter(window, has_requests=has_requests) for window in events.windows
    )
    allows_negative_rewards = settings.ground_truth.min_relevance is not None
    survey = survey_log(log, row_filter, session.runner, allows_negative_rewards=allows_negative_rewards)
    if not survey.positions:
        raise build_empty_window_error(session.dataset, events.windows[0])
    first_position = min(survey.positions[0], 1)
    return SlotSpec(
        reward=_build_reward(events.relevance),
        first_position=first_position,
        depth=survey.positions[-1] - first_position + 1,
        common_positions=np.array([] if has_requests else survey.positions, np.int32) - first_position,
        has_requests=has_requests,
        # A deterministic logging policy never shows an item at another position, which the formula with both needs.
        has_propensities=survey.is_randomized or not settings.off_policy.examination,
        attribute_fields=tuple(breakdown.field for breakdown in breakdowns if breakdown.source == "events"),
    )


def _build_reward(relevance: RelevanceRule) -> pl.Expr:
    return pl.when(relevance.is_positive).then(1.0 if relevance.gain is None else relevance.gain).otherwise(0.0)


def _build_policy(session: Session, model: ModelTable) -> Policy:
    table, log = session.dataset.get_model_table(model), session.dataset.events
    assert log is not None
    key_roles = get_policy_key_roles(table, log)
    if table.has_role("probability"):
        lowest_position = survey_stochastic_policy(table, model, key_roles, session.runner)
        return StochasticPolicy(model, key_roles, min(lowest_position, 1))
    if not key_roles:
        validate_common_list(table, model, session.runner)
    return RankedPolicy(model, key_roles)
