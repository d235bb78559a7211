"""Evaluates the preconditions of a verdict that concern the inputs. The rules are in `decision.doubts`."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta

import polars as pl

from recoeval.decision import doubts
from recoeval.decision.doubts import Doubt, NewUserHits
from recoeval.decision.preconditions import Finding, build_findings
from recoeval.diagnostics import Diagnostic
from recoeval.engine.aggregates import NewUserCounts
from recoeval.engine.groups import compute_histogram_median
from recoeval.engine.shard import ModelTable
from recoeval.engine.windows import localize_timestamp
from recoeval.pipeline.generation_dates import find_generation_dates
from recoeval.pipeline.popularity_leak import find_model_common_list, find_popularity_leaks
from recoeval.pipeline.scored_job import ScoredJob
from recoeval.pipeline.session import Session
from recoeval.validation.item_indices import INDEX_CODE
from recoeval.validation.list_order import count_ascending_lists

# With fewer earlier events per scored user, those events are outliers and the log has no history.
_MIN_HISTORY_EVENTS_PER_USER = 0.01


def check_preconditions(scored: ScoredJob, diagnostics: Sequence[Diagnostic]) -> list[Finding]:
    """Return the findings of every check that applies to the job."""
    return [*(finding for check in _CHECKS for finding in check(scored)), *_check_item_indices(scored, diagnostics)]


def _check_item_indices(scored: ScoredJob, diagnostics: Sequence[Diagnostic]) -> list[Finding]:
    """Return only failures, since the sensitivity check of `unequal_coverage` decides whether that passes."""
    hit_counts = {model: scored.get_population(model).positive_slots for model in scored.plan.models}
    # Real ids can look like indices too, if a small event log lacks them, but indices hit only by chance.
    failures = [
        Doubt("unequal_coverage", model, f"{model}: {message}", count)
        for code, model, count, message in diagnostics
        if code == INDEX_CODE and count and 2 * hit_counts[model] < max(hit_counts.values())
    ]
    return build_findings("unequal_coverage", [], failures)


def _check_dates(scored: ScoredJob) -> list[Finding]:
    volume = scored.events.volume if scored.session.dataset.train else None
    test_period = (volume.first_day, volume.newest_day + timedelta(days=1)) if volume else None
    return check_generation_dates(scored.session, scored.tables, list(scored.plan.models), test_period)


def check_generation_dates(
    session: Session, tables: list[ModelTable], models: list[str], test_period: tuple[date, date] | None = None
) -> list[Finding]:
    """Return the `dated_after` findings of `models`. Only those that are in `tables` can be verified.

    Without `--generated-at`, the first day of `test_period` stands for it. A date after that period then shows nothing,
    since it is usually the day on which a model was trained on historical data.
    """
    settings = session.settings
    generated_at = localize_timestamp(settings.ground_truth.first_generated_at, settings.reading.timezone)
    period = (generated_at.date(), date.max) if generated_at else test_period
    if period is None:
        message = "--generated-at would state when the recommendations were generated."
        return build_findings("dated_after", models, [], dict.fromkeys(models, message))
    message = "A date in the path of the recommendations, such as dt=2026-03-02, would show when they were generated."
    unverified: dict[str | None, str] = dict.fromkeys(models, message)
    failures: list[Doubt] = []
    for model in tables:
        if dates := {part: day for part, day in find_generation_dates(session, model).items() if day <= period[1]}:
            del unverified[model.name]
            failures += doubts.check_dated_after(model.name, dates, period[0])
    return build_findings("dated_after", models, failures, unverified)


def _check_foresight(scored: ScoredJob) -> list[Finding]:
    plan, totals = scored.plan, scored.totals
    if plan.evidence is None:
        return []
    scored_count = scored.get_population(plan.baseline).evaluated
    message = None
    if scored.session.dataset.is_item_to_item:
        message = "Item-to-item lists are the same for new and known users, so a leak cannot be told from their hits."
    elif scored.session.dataset.per_request:
        message = "A model that is called for each request knows the new users, so a leak cannot be told from its hits."
    elif not plan.evidence.checks_foresight or totals.history_event_count < _MIN_HISTORY_EVENTS_PER_USER * scored_count:
        message = "An event log that includes the training period would show whether the models saw the window."
    if message:
        return build_findings("foresight", plan.models, [], dict.fromkeys(plan.models, message))
    hits = {model: _compare_with_chance(counts) for model, counts in totals.new_users.items()}
    # A built-in baseline cannot know a new user.
    hits |= dict.fromkeys(plan.built_in, NewUserHits(0, 0, 0, 0.0))
    message = "Lists for users without an event before the window would show whether the models saw the window."
    unverified: dict[str | None, str] = {model: message for model in plan.models if not hits[model].user_count}
    failures = [*doubts.check_foresight(hits), *find_popularity_leaks(scored)]
    return build_findings("foresight", plan.models, failures, unverified)


def _compare_with_chance(counts: NewUserCounts) -> NewUserHits:
    """Return the new users' hits beside those that are expected if their lists were shuffled among them.

    An item that is a positive for most of them, as a logged impression of a fallback list is, hits whoever gets it.
    Its hits are left out of both numbers, since they would dilute the ratio.
    """
    items = counts.exposure.join(counts.positives, on="item")
    expected_hits = items["shown"] * items["positives"] / max(1, counts.user_count)
    is_universal = items["positives"] > counts.user_count / 2
    expected_hit_count = float(expected_hits.filter(~is_universal).sum())
    hit_count = max(0, counts.hit_count - round(float(expected_hits.filter(is_universal).sum())))
    if not hit_count or not expected_hit_count:
        return NewUserHits(counts.user_count, 0, 0, 0.0)
    squared_hit_sum = round(counts.squared_hit_sum * hit_count / counts.hit_count)
    return NewUserHits(counts.user_count, hit_count, squared_hit_sum, expected_hit_count)


def _check_train_overlap(scored: ScoredJob) -> list[Finding]:
    if (overlap := scored.events.train_overlap) is None:
        return []
    failures: list[Doubt] = []
    if overlap.repeated_row_count is not None:
        failures += doubts.check_train_overlap(overlap.repeated_row_count, overlap.test_row_count, has_timestamps=True)
    # Timestamps that were rounded or converted to another zone match no row, although the training period overlaps.
    if not failures and (overlap.repeated_row_count is None or overlap.later_row_count):
        failures += doubts.check_train_overlap(overlap.pair_count, overlap.test_pair_count, has_timestamps=False)
    unverified: dict[str | None, str] = {}
    if overlap.repeated_row_count is None and overlap.pair_count:
        unverified[None] = (
            f"{overlap.pair_count:,} of {overlap.test_pair_count:,} test pairs are in --train. Timestamps in both "
            "tables would show whether users repeated these items or the test set leaked."
        )
    return build_findings("train_overlap", [None], failures, unverified)


def _check_served_users(scored: ScoredJob) -> list[Finding]:
    models = list(scored.plan.models)
    if len(models) < 2:
        return []
    return build_findings(
        "different_users", models, doubts.check_different_users(models, scored.totals.shared_list_counts)
    )


def _check_ratings(scored: ScoredJob) -> list[Finding]:
    positives = scored.events.positive_range
    if positives.ratings is None:
        return []
    failures = doubts.check_low_ratings(positives.ratings, positives.lowest_rating, positives.event_count)
    return build_findings("low_ratings", [None], failures)


def _check_logging_policy(scored: ScoredJob) -> list[Finding]:
    events = scored.session.dataset.events
    assert events is not None
    columns = [events.unread["propensity"]] if "propensity" in events.unread else []
    return build_findings("logging_bias", [None], doubts.check_logging_bias(columns))


def _check_list_order(scored: ScoredJob) -> list[Finding]:
    session = scored.session
    failures: list[Doubt] = []
    for model in scored.tables:
        counts = scored.totals.sources[model.name].scan
        failures += doubts.check_rank_against_score(model.name, counts.rising_score_lists, counts.varying_score_lists)
        failures += doubts.check_rank_as_score(
            model.name, *count_ascending_lists(session.dataset, session.runner, model)
        )
        if not any(doubt.model == model.name for doubt in failures):
            failures += _check_hit_order(scored, model.name)
    return build_findings("rank_against_score", [model.name for model in scored.tables], failures)


def _check_hit_order(scored: ScoredJob, model: str) -> list[Doubt]:
    window = scored.plan.windows[0].name
    positions = {name: counts for (name, key), counts in scored.totals.positions.items() if key == window}
    median_length = compute_histogram_median(positions[model].lengths.filter(pl.col("length") > 0), "length", "lists")
    hits = {name: counts.hits for name, counts in positions.items()}
    failures = list(doubts.check_rising_hits(model, median_length, hits))
    # If all users get the same list, one item that became popular can explain the trend.
    return failures if failures and find_model_common_list(scored, model) is None else []


def _check_missing_order(scored: ScoredJob) -> list[Finding]:
    """Return only failures, since the sensitivity check of `tie_order` decides whether that precondition passes."""
    evidence = scored.plan.evidence
    if evidence is None or evidence.deciding_k is None:
        return []
    failures: list[Doubt] = []
    for model in scored.tables:
        counts = scored.totals.sources[model.name].scan
        # A ranking of the entire catalogue may have only a few distinct scores, at the top.
        if 2 * counts.tied_first_lists > counts.list_count:
            slot_count = counts.row_count - counts.repeated_rows
            failures += doubts.check_constant_scores(
                model.name, counts.tied_rows, slot_count, counts.list_count, evidence.deciding_k
            )
        table = scored.session.dataset.get_model_table(model)
        samples = scored.totals.slot_samples.get(model.name)
        is_unordered = not table.has_role("rank") and not table.has_role("score")
        is_cut = counts.row_count > evidence.deciding_k * counts.list_count > 0
        # Ids may be numbered by popularity, and a common list is then rightly sorted by them.
        if samples and is_unordered and is_cut and find_model_common_list(scored, model.name) is None:
            failures += doubts.check_row_order(
                model.name, pl.concat(samples), counts.run_count, counts.list_count, evidence.deciding_k
            )
    return build_findings("tie_order", [], failures)


def _check_candidate_items(scored: ScoredJob) -> list[Finding]:
    failures: list[Doubt] = []
    for model in scored.plan.models:
        population = scored.get_population(model)
        failures += doubts.check_only_positives(model, population.positive_slots, population.slots)
    return build_findings("only_positives", scored.plan.models, failures)


def _check_repeats(scored: ScoredJob) -> list[Finding]:
    failures: list[Doubt] = []
    for model in scored.plan.models:
        population = scored.get_population(model)
        failures += doubts.check_repeated_items(model, population.repeated_hits, population.positive_slots)
    return build_findings("repeated_items", scored.plan.models, failures)


_CHECKS: tuple[Callable[[ScoredJob], list[Finding]], ...] = (
    _check_ratings,
    _check_logging_policy,
    _check_train_overlap,
    _check_dates,
    _check_list_order,
    _check_missing_order,
    _check_candidate_items,
    _check_repeats,
    _check_served_users,
    _check_foresight,
)
