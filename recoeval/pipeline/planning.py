"""Resolves everything that is global about a ranking job into a `Plan`, so that its shards are independent."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import polars as pl

from recoeval.config.ranking import DEFAULT_K
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.features import ItemFeatures
from recoeval.engine.history import ITEM_STATISTICS, HistoryCounts, UserHistory
from recoeval.engine.plan import EvidencePlan, Plan
from recoeval.engine.query_builders.anchors import BASKET_KEY, BasketQueryBuilder, NextItemQueryBuilder
from recoeval.engine.query_builders.base import GroundTruthSpec, QueryBuilder
from recoeval.engine.query_builders.horizon import HorizonQueryBuilder
from recoeval.engine.query_builders.requests import RequestIdQueryBuilder
from recoeval.engine.query_builders.users import UserQueryBuilder
from recoeval.engine.segments import Breakdown
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.sources.baselines import BASELINE_FACTORIES, TrainingPeriod
from recoeval.engine.windows import Window, localize_timestamp, shift_timestamp
from recoeval.errors import UsageError, build_unknown_name_error, format_values
from recoeval.metrics.program import MetricProgram
from recoeval.metrics.terms import VALUE_TERMS
from recoeval.pipeline.breakdowns import resolve_breakdowns
from recoeval.pipeline.catalog import count_catalog_items
from recoeval.pipeline.event_profile import EventProfile
from recoeval.pipeline.history_needs import list_full_history_options
from recoeval.pipeline.job import Job
from recoeval.pipeline.metric_selection import compile_metrics, resolve_cutoff, resolve_primary
from recoeval.pipeline.models import build_source, find_default_k
from recoeval.pipeline.outcome_columns import find_outcome_rules
from recoeval.pipeline.session import Session
from recoeval.validation.list_order import may_be_reversed

# The sample of the lists that the preconditions read: its slots per model, and the bounds of its slots per list.
_SAMPLE_SLOT_COUNT = 20_000
_MIN_SAMPLE_DEPTH, _MAX_SAMPLE_DEPTH = 10, 100


def build_plan(
    job: Job, session: Session, events: EventProfile, tables: list[ModelTable], *, keeps_per_user: bool
) -> Plan:
    """Return the plan of `job`, making the passes over the shards that its options need.

    Args:
        job: What the user asked for.
        session: The job's tables.
        events: The windows, and the definition of a positive.
        tables: The models in the tables of recommendations.
        keeps_per_user: Whether the shards return their per-user rows.
    """
    settings, scoring = job.settings, job.settings.scoring
    primary = resolve_primary(settings.verdict.primary, scoring.metrics, is_graded=events.positive_range.gains_differ)
    deciding_metric = primary.metric if job.is_comparison else None
    program = compile_metrics(settings, deciding_metric)
    models = _build_sources(job, session, events, tables)
    _validate_options(session, events, program, list(models))
    breakdowns = resolve_breakdowns(session)
    built_in = _build_baselines(session, events)
    cutoffs = _resolve_cutoffs(session, tables, has_other_sources=len(tables) < len(models))
    evidence = None
    if job.can_get_verdict and events.is_holdout:
        deciding_program = MetricProgram.from_names({primary.metric} & program.per_user.keys())
        evidence = _plan_evidence(
            session, events, deciding_program, resolve_cutoff(primary, cutoffs[0]), len(models | built_in)
        )
    # The scan sees every item, unless rows are dropped before it.
    collects_items = program.uses_only_after_scoring("catalog") and not (
        scoring.catalog_size or settings.ground_truth.drop_self
    )
    needs_catalog = program.uses_any("catalog") and not collects_items
    return Plan(
        options=scoring,
        query_builder=select_query_builder(session, events),
        ground_truth=build_ground_truth_spec(
            session,
            events,
            tables,
            breakdowns,
            keeps_judged=program.uses_any("judged", "negatives", "negatives_above"),
            outcome_fields=[field for rule in evidence.outcome_rules for field in rule.fields] if evidence else [],
        ),
        models=models,
        built_in=built_in,
        baseline=settings.verdict.baseline or next(iter(models)),
        ks=cutoffs,
        program=program,
        deciding_metric=deciding_metric,
        catalog_sizes=count_catalog_items(session, models | built_in, {}) if needs_catalog else {},
        collects_items=collects_items,
        breakdowns=breakdowns,
        features=_read_features(session) if program.uses_any("similarity") else None,
        histories=_count_histories(session, events.windows, program, breakdowns),
        evidence=evidence,
        permutation_seed=settings.verdict.seed
        if job.is_comparison and settings.verdict.test == "permutation"
        else None,
        tracks_returning=job.schedule is not None,
        is_sharded=session.runner.shard_count > 1 or session.runner.is_remote,
        keeps_per_user=keeps_per_user,
    )


def select_query_builder(session: Session, events: EventProfile) -> QueryBuilder:
    """Return the builder for the kind of query that the tables and `--horizon` imply."""
    dataset, horizon = session.dataset, session.settings.ground_truth.horizon
    if dataset.is_item_to_item and horizon:
        return NextItemQueryBuilder(dataset.key_roles, events.has_only_dates, horizon, events.latest_timestamp)
    if dataset.is_item_to_item:
        return BasketQueryBuilder(BASKET_KEY, events.has_only_dates)
    if dataset.joins_by_request_id:
        return RequestIdQueryBuilder(dataset.key_roles, events.has_only_dates)
    if horizon:
        return HorizonQueryBuilder(dataset.key_roles, events.has_only_dates, horizon, events.latest_timestamp)
    return UserQueryBuilder()


def describe_positives(session: Session, events: EventProfile) -> str:
    """Return the sentences that state which events are positives, and of which requests."""
    options = session.settings.ground_truth
    if not session.dataset.is_item_to_item:
        return events.relevance.description
    if options.horizon:
        scope = f"within {options.horizon} after it" if options.horizon.is_finite else "at the user's next timestamp"
    else:
        scope = f"with the same {options.basket}"
    return f"{events.relevance.description} Each is the anchor of a request, whose positives are the others {scope}."


def build_ground_truth_spec(
    session: Session,
    events: EventProfile,
    tables: Sequence[ModelTable],
    breakdowns: Sequence[Breakdown] = (),
    *,
    keeps_judged: bool = False,
    outcome_fields: Sequence[str] = (),
) -> GroundTruthSpec:
    """Return what the ground truth must hold. `tables` are read for it only if they have something to add."""
    dataset, settings = session.dataset, session.settings
    list_fields = tuple(breakdown.field for breakdown in breakdowns if breakdown.source == "recs")
    event_fields = [breakdown.field for breakdown in breakdowns if breakdown.source == "events"]
    are_timed = [table.has_role("time") for table in dataset.recommendations]
    has_timed_lists = any(are_timed)
    # Only the other tables' timestamps show whether a window counts the lists of a table without them.
    needs_list_times = has_timed_lists and not all(are_timed) and any(window.is_bounded for window in events.windows)
    includes_all_lists = needs_list_times or settings.scoring.population == "listed"
    item_histories = (
        _count_window_histories(session, events.windows) if "items" in settings.ground_truth.drop_cold else []
    )
    return GroundTruthSpec(
        windows=events.windows,
        relevance=events.relevance,
        seen_relevance=events.seen_relevance if settings.ground_truth.seen == "drop" else None,
        keeps_judged=keeps_judged,
        keeps_values=bool(settings.scoring.value),
        list_tables=tuple(select_list_tables(session, tables))
        if has_timed_lists or list_fields or includes_all_lists
        else (),
        includes_all_lists=includes_all_lists,
        event_fields=tuple(dict.fromkeys([*event_fields, *outcome_fields])),
        list_fields=list_fields,
        drops_cold_users="users" in settings.ground_truth.drop_cold,
        known_items=tuple(counts.item_popularity["item"] for counts in item_histories),
    )


def select_list_tables(session: Session, tables: Sequence[ModelTable]) -> list[ModelTable]:
    """Return the `tables` that hold the keys of their lists. A model that scores every item knows no requests."""
    dataset = session.dataset
    return [table for table in tables if not (dataset.per_request and table.table_key in dataset.score_models)]


def _build_sources(
    job: Job, session: Session, events: EventProfile, tables: list[ModelTable]
) -> dict[str, RecommendationSource]:
    """Return the user's models in the order in which they were given."""
    sources: dict[str, RecommendationSource] = {}
    for name, source in job.sources.recommendations.items():
        if isinstance(source, RecommendationSource):
            sources[name] = source
        for table in tables:
            if session.dataset.get_model_table(table).name == name:
                reads_scores = events.is_holdout and may_be_reversed(session.dataset, table)
                sources[table.name] = build_source(session, table, reads_scores=reads_scores)
    return sources


def _validate_options(session: Session, events: EventProfile, program: MetricProgram, models: list[str]) -> None:
    settings = session.settings
    built_in = settings.scoring.add_baseline
    if clashes := set(built_in) & set(models):
        raise UsageError(
            f"A model is named {format_values(clashes)}, like a built-in baseline. Give it another name in `--recs`."
        )
    if settings.verdict.baseline and settings.verdict.baseline not in (*models, *built_in):
        raise build_unknown_name_error("model for `--baseline`", settings.verdict.baseline, [*models, *built_in])
    history_options = list_full_history_options(settings, program) + [f"`--add-baseline {name}`" for name in built_in]
    if history_options and not session.dataset.train and any(window.start is None for window in events.windows):
        raise UsageError(
            f"{history_options[0]} reads the events before the window, and `--window all` leaves none. Use a duration, "
            "`--generated-at` or `--train`."
        )
    if history_options and not session.dataset.train and events.volume is None:
        raise UsageError(
            f"{history_options[0]} reads the events before the window, and the events have no timestamps. Name their "
            "column with `--column events.time=NAME`, or pass the earlier events as `--train`."
        )
    if program.uses_any(*VALUE_TERMS) and not settings.scoring.value:
        raise UsageError("The value metrics need each event's value. Name its column with `--value`.")
    if settings.scoring.features and not program.uses_any("similarity"):
        raise UsageError("`--features` is an option of the metric ild. Add that metric to `--metrics`.")


def _resolve_cutoffs(session: Session, tables: list[ModelTable], *, has_other_sources: bool) -> list[int | None]:
    scoring = session.settings.scoring
    cutoffs = list(scoring.k)
    # If every metric has its own K, the default would only add rows that nobody asked for.
    if not cutoffs and not all(target.k for target in scoring.metrics):
        cutoffs.append(DEFAULT_K if has_other_sources else find_default_k(session, tables))
    cutoffs += [target.k for target in session.settings.targets if target.k]
    return list(dict.fromkeys(None if k == "all" else k for k in cutoffs))


def _get_history_end(session: Session, window: Window) -> datetime | None:
    """Return the first timestamp that the models must not have seen."""
    settings = session.settings
    return localize_timestamp(settings.ground_truth.first_generated_at, settings.reading.timezone) or window.start


def _build_baselines(session: Session, events: EventProfile) -> dict[str, RecommendationSource]:
    periods = []
    for length, window in zip(session.dataset.window_lengths, events.windows, strict=False):
        end = _get_history_end(session, window)
        recent_start = shift_timestamp(end, length, -1) if end and length.is_finite else None
        periods.append(TrainingPeriod(recent_start, end, events.history_relevance))
    return {name: BASELINE_FACTORIES[name](session.runner, periods) for name in session.settings.scoring.add_baseline}


def _plan_evidence(
    session: Session, events: EventProfile, deciding_program: MetricProgram, deciding_k: int | None, model_count: int
) -> EvidencePlan:
    window = events.windows[0]
    is_per_user = not session.dataset.per_request
    # A window selects requests and not their events, so for those all events are surveyed.
    is_counted = events.relevance.is_positive & window.is_inside if is_per_user else events.relevance.is_positive
    sample_depth = min(max(deciding_k or 0, _MIN_SAMPLE_DEPTH), _MAX_SAMPLE_DEPTH)
    sample_size = -(-_SAMPLE_SLOT_COUNT // (sample_depth * session.runner.shard_count))
    return EvidencePlan(
        # A model that is called for each request rightly knows the new users.
        checks_foresight=events.has_history and is_per_user,
        history_end=_get_history_end(session, window),
        outcome_rules=find_outcome_rules(session, is_counted),
        deciding_program=deciding_program,
        deciding_k=deciding_k,
        sample_size=sample_size if model_count > 1 else 0,
        sample_depth=sample_depth,
    )


def _count_histories(
    session: Session, windows: list[Window], program: MetricProgram, breakdowns: list[Breakdown]
) -> list[HistoryCounts]:
    """Return the counts before each window, or an empty list if no metric or breakdown reads them."""
    by_history = any(breakdown.source in ("activity", "popularity", "anchor_popularity") for breakdown in breakdowns)
    if not by_history and not program.uses_any(*ITEM_STATISTICS):
        return []
    return _count_window_histories(session, windows)


def _count_window_histories(session: Session, windows: list[Window]) -> list[HistoryCounts]:
    counts_by_start = {}
    for start in {window.start for window in windows}:
        item_counts, activity_counts = zip(
            *session.runner.map(partial(_count_shard_history, start), "Reading history"), strict=True
        )
        counts_by_start[start] = HistoryCounts(sum_counts(item_counts, "users"), sum_counts(activity_counts, "users"))
    return [counts_by_start[window.start] for window in windows]


def _count_shard_history(end: datetime | None, shard: Shard) -> tuple[pl.DataFrame, pl.DataFrame]:
    history = UserHistory.from_shard(shard, None, end)
    return history.count_users_per_item(shard), history.count_users_by_activity()


def _read_features(session: Session) -> ItemFeatures:
    table, names = session.dataset.items, session.settings.scoring.features
    if not table or session.items is None or not names:
        raise UsageError(
            "ild compares items on columns of `--items`. Pass that table, and name the columns with `--features`."
        )
    columns = []
    for name in names:
        if not (field := table.find_attribute_field(name)):
            raise build_unknown_name_error("column of `--items` for `--features`", name, table.attributes)
        columns.append(pl.selectors.by_name(field))
    separator = session.settings.reading.files.label_separator
    return ItemFeatures.from_columns(session.items.select("item", *columns), separator, table.label)
