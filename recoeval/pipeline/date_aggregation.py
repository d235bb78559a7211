"""Combines several dates' results into one: means over the dates, with intervals that include their variation."""

from collections.abc import Callable, Mapping
from datetime import datetime, time, timedelta
from functools import partial

import polars as pl

from recoeval.config.ranking import Settings
from recoeval.diagnostics import Diagnostic, build_diagnostics_table
from recoeval.errors import DataError, UsageError
from recoeval.metrics import all_metrics, find_metric
from recoeval.metrics.estimators import ESTIMATOR_MEANINGS
from recoeval.pipeline.date_totals import merge_descriptive_tables, stack_table, sum_or_null
from recoeval.pipeline.per_user_moments import DistinctUserStatistics, pair_over_dates
from recoeval.pipeline.segment_tables import build_segment_tables
from recoeval.result_types import Result
from recoeval.results.metadata import RankingMetadata
from recoeval.statistics.dates import add_banerjee_df, compute_between_date_covariances, compute_mean_overlap
from recoeval.statistics.differences import OVERALL, Uncertainty
from recoeval.statistics.estimates import COVARIANCE_KEYS, add_std_errors, recover_covariances, scale_covariances
from recoeval.statistics.intervals import add_intervals
from recoeval.statistics.moments import CELL

_SERIES_KEYS = ["model", "window", "metric", "k"]
_VALUE_KEYS = ["by", "segment", *_SERIES_KEYS]
# The largest ratio of the number of dates to their effective number that gets no diagnostic.
_MAX_UNREPORTED_OVERLAP = 1.05


def combine_dates(results: Mapping[str, Result], settings: Settings) -> tuple[Result, Uncertainty]:
    """Return the mean result over the dates, without a comparison, and the uncertainty needed to add one.

    Args:
        results: Each date's result, oldest first. They must have the same baseline, and their per-user rows.
        settings: The settings of the combined job.

    Raises:
        UsageError: If the permutation test is requested.
        DataError: If the dates have different models.
    """
    _validate_test(settings)
    alpha = settings.scoring.alpha
    dated_values = _select_common_series(_stack_with_segments(results, "summary", "segments"), len(results))
    metadata = _merge_metadata(results, set(dated_values["metric"]))
    by_date = _build_by_date_table(results, dated_values, metadata.baseline)
    tables = merge_descriptive_tables(results)
    overlaps = _compute_window_overlaps(by_date, tables["volume"])
    overlap_diagnostics = _diagnose_overlap(overlaps[tables["windows"]["window"][0]], len(results))
    tables["diagnostics"] = pl.concat([tables["diagnostics"], build_diagnostics_table(overlap_diagnostics)])

    readers = {date: result.read_per_user for date, result in results.items() if result.read_per_user}
    user_statistics = pair_over_dates((read_per_user() for read_per_user in readers.values()), metadata)
    between_dates = compute_between_date_covariances(dated_values, overlaps)
    exact_covariances = scale_covariances(user_statistics.covariances, tables["weights"])
    user_covariances = _complete_user_covariances(exact_covariances, results, dated_values)
    covariances = _add_covariances(user_covariances, between_dates)
    uncertainty = _build_uncertainty(covariances, user_statistics, between_dates)

    values = add_std_errors(_average_values(dated_values, user_statistics), covariances)
    date_std_errors = add_std_errors(values.drop("std_error"), between_dates)["std_error"]
    values = add_banerjee_df(values, date_std_errors, between_dates, alpha)
    bounds = {metric.name: metric.bounds for metric in (*all_metrics(), *map(find_metric, ESTIMATOR_MEANINGS))}
    # The beta interval models a sample of users, and does not fit the variation between dates.
    values = add_intervals(values, bounds, alpha, use_beta=False)

    summary = values.filter(by="").drop("by", "segment")
    segments = values.filter(pl.col("by") != "")
    tables |= {"summary": summary, "by_date": by_date}
    tables |= build_segment_tables(segments, summary, uncertainty, metadata, alpha)
    return Result(tables, metadata, partial(_read_dated_per_user, readers)), uncertainty


def build_uncertainty_over_dates(
    result: Result, user_statistics: DistinctUserStatistics, ratio_covariances: pl.DataFrame, settings: Settings
) -> Uncertainty:
    """Rebuild the uncertainty of a stored result of several dates.

    Args:
        result: The stored result.
        user_statistics: The result of `pair_over_dates` for its per-user rows.
        ratio_covariances: The total covariances of the metrics that have no per-user rows.
        settings: The settings of the new comparison.
    """
    _validate_test(settings)
    dated_values = result.by_date.with_columns(**OVERALL)
    overlaps = _compute_window_overlaps(result.by_date, result.volume)
    between_dates = compute_between_date_covariances(dated_values, overlaps)
    user_covariances = scale_covariances(user_statistics.covariances, result.weights)
    covariances = pl.concat([_add_covariances(user_covariances, between_dates), ratio_covariances])
    return _build_uncertainty(covariances, user_statistics, between_dates)


def _validate_test(settings: Settings) -> None:
    if settings.verdict.test == "permutation":
        raise UsageError("`--test permutation` cannot model the variation between dates. Use `--test t`.")


def _build_uncertainty(
    covariances: pl.DataFrame, user_statistics: DistinctUserStatistics, between_dates: pl.DataFrame
) -> Uncertainty:
    weights = user_statistics.user_counts.drop("users")
    return Uncertainty(covariances, user_statistics.win_loss_counts, weights, between_dates=between_dates)


def _stack_with_segments(results: Mapping[str, Result], overall_table: str, segment_table: str) -> pl.DataFrame:
    overall_rows = stack_table(results, overall_table).with_columns(**OVERALL)
    return pl.concat([overall_rows, stack_table(results, segment_table)], how="diagonal_relaxed")


def _select_common_series(dated_values: pl.DataFrame, date_count: int) -> pl.DataFrame:
    """Keep the series that every date has: `precision_shown` is conditional, and a store's metrics can change."""
    common_series = dated_values.filter(by="").group_by(_SERIES_KEYS).len().filter(pl.col("len") == date_count)
    return dated_values.join(common_series, on=_SERIES_KEYS, how="semi", nulls_equal=True, maintain_order="left")


def _merge_metadata(results: Mapping[str, Result], metrics: set[str]) -> RankingMetadata:
    """Return the newest date's metadata, restricted to `metrics`, with the flags that depend on every date."""
    dated_metadata = [result.metadata for result in results.values()]
    newest = dated_metadata[-1]
    if any(metadata.models != newest.models for metadata in dated_metadata):
        raise DataError("The dates have different models. Pass the same models for each date.")
    changes = {
        "command": "evaluate",
        "verdict": None,
        "date": None,
        "dates": list(results),
        "holdout": all(metadata.holdout for metadata in dated_metadata),
        "graded": any(metadata.graded for metadata in dated_metadata),
        "signs": {metric: sign for metric, sign in newest.signs.items() if metric in metrics},
        "meanings": {metric: meaning for metric, meaning in newest.meanings.items() if metric in metrics},
    }
    return newest.model_copy(update=changes)


def _build_by_date_table(results: Mapping[str, Result], dated_values: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Return each date's overall values, with their differences from `baseline` and the window's bounds."""
    is_baseline = pl.col("model") == baseline
    baseline_value = pl.col("value").filter(is_baseline).first().over("date", "window", "metric", "k")
    diff = pl.when(~is_baseline).then(pl.col("value") - baseline_value)
    rows = dated_values.filter(by="").select("date", *_SERIES_KEYS, "value", "users", diff=diff)
    intervals = stack_table(results, "comparison").select("date", *_SERIES_KEYS, "ci_low", "ci_high")
    rows = rows.join(intervals, on=["date", *_SERIES_KEYS], how="left", nulls_equal=True, maintain_order="left")
    window_bounds = stack_table(results, "windows").select("date", "window", "start", "end")
    return rows.join(window_bounds, on=["date", "window"], maintain_order="left")


def _compute_window_overlaps(by_date: pl.DataFrame, volume: pl.DataFrame) -> dict[str, float]:
    """Return the mean overlap of the dates' periods, by window.

    Test sets without timestamps have no period, and count as disjoint. A stored period without an end lasts until the
    last day of `volume`.
    """
    overlaps = {}
    for (window,), periods in by_date.select("window", "date", "start", "end").unique().group_by("window"):
        if periods["start"].has_nulls():
            overlaps[str(window)] = 0.0
            continue
        starts = [datetime.fromisoformat(start) for start in periods["start"]]
        last_day = max([*volume["date"], max(starts).date()])
        data_end = datetime.combine(last_day + timedelta(days=1), time(), max(starts).tzinfo)
        ends = [datetime.fromisoformat(end) if end else data_end for end in periods["end"]]
        intervals = [(start.timestamp(), end.timestamp()) for start, end in zip(starts, ends, strict=True)]
        overlaps[str(window)] = compute_mean_overlap(intervals)
    return overlaps


def _diagnose_overlap(overlap: float, date_count: int) -> list[Diagnostic]:
    """Return a diagnostic if the deciding windows, whose mean overlap is `overlap`, count as fewer dates."""
    if overlap * date_count <= _MAX_UNREPORTED_OVERLAP:
        return []
    message = (
        f"The dates' windows overlap, and count as {1 / overlap:.1f} independent dates, which widens the intervals. "
        "Use a --window that is no longer than the time between the dates."
    )
    return [Diagnostic("overlapping_dates", "events", date_count, message)]


def _complete_user_covariances(
    exact_covariances: pl.DataFrame, results: Mapping[str, Result], dated_values: pl.DataFrame
) -> pl.DataFrame:
    """Add the users' covariances of segments and ratios, which have no per-user rows.

    Their users are assumed to be the same on every date. That is the worst case: averaging then reduces no variance.
    """
    variances = dated_values.select(*CELL, "model", other="model", metric="metric", covariance=pl.col("std_error") ** 2)
    pair_covariances = recover_covariances(_stack_with_segments(results, "comparison", "segment_comparison"))
    mean_covariance = pl.when(pl.col("covariance").null_count() == 0).then(pl.mean("covariance"))
    worst_case = pl.concat([variances, pair_covariances]).group_by(COVARIANCE_KEYS).agg(mean_covariance)
    missing = worst_case.join(exact_covariances, on=COVARIANCE_KEYS, how="anti", nulls_equal=True)
    return pl.concat([exact_covariances, missing], how="diagonal")


def _add_covariances(user_covariances: pl.DataFrame, between_dates: pl.DataFrame) -> pl.DataFrame:
    rows = user_covariances.join(between_dates, on=COVARIANCE_KEYS, nulls_equal=True, suffix="_between_dates")
    return rows.select(*COVARIANCE_KEYS, covariance=pl.col("covariance") + pl.col("covariance_between_dates"))


def _average_values(dated_values: pl.DataFrame, user_statistics: DistinctUserStatistics) -> pl.DataFrame:
    """Average each value over the dates. `users` counts distinct users or, in a segment, the most on any date."""
    values = dated_values.group_by(_VALUE_KEYS, maintain_order=True).agg(
        pl.mean("value"), pl.max("users"), sum_or_null("requests")
    )
    metric_user_counts = user_statistics.user_counts.select(*_VALUE_KEYS, metric_users="users")
    values = values.join(metric_user_counts, on=_VALUE_KEYS, how="left", nulls_equal=True, maintain_order="left")
    scored_users = pl.col("window").replace_strict(
        user_statistics.scored_user_counts, default=None, return_dtype=pl.Int64
    )
    users = pl.coalesce("metric_users", pl.when(by="").then(scored_users), "users")
    return values.with_columns(users=users).drop("metric_users")


def _read_dated_per_user(readers: Mapping[str, Callable[[], pl.DataFrame]]) -> pl.DataFrame:
    tables = [read_per_user().select(pl.lit(date).alias("date"), pl.all()) for date, read_per_user in readers.items()]
    return pl.concat(tables, how="diagonal_relaxed")
