"""Rebuilds `Aggregates` from a stored result or a store, to compare the models again without their inputs."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

import polars as pl

from recoeval.config.base import format_option_reference
from recoeval.config.keywords import CompareOptions, GateOptions, PathLike, get_option_names
from recoeval.config.ranking import Settings
from recoeval.decision.verdict import format_metric, select_segment_rows
from recoeval.diagnostics import Diagnostic, build_diagnostics_table
from recoeval.errors import DataError, UsageError, build_unknown_name_error, format_values
from recoeval.metrics import all_metrics
from recoeval.metrics.stored import use_stored_metrics
from recoeval.pipeline.comparison import NO_HOLDOUT_MESSAGE, build_criteria, compare_models
from recoeval.pipeline.date_aggregation import build_uncertainty_over_dates
from recoeval.pipeline.job import Aggregates, list_comparison_options
from recoeval.pipeline.multi_date import aggregate_dates
from recoeval.pipeline.per_user_moments import (
    compute_moments,
    compute_paired_permutation_sums,
    iter_paired_values,
    pair_over_dates,
)
from recoeval.result_types import Result, read_result
from recoeval.results.metadata import EarlierStep, RankingMetadata
from recoeval.results.store.base import RunStore
from recoeval.results.store.factory import open_store
from recoeval.results.store.history import RunInfo, select_runs_until
from recoeval.statistics import estimates
from recoeval.statistics.differences import OVERALL, Uncertainty
from recoeval.statistics.moments import Moments
from recoeval.statistics.permutation import PermutationSums

_DATE_IN_PATH = re.compile(r"20\d\d(?:\D|/month=)?\d\d?(?:\D|/day=)?\d\d?")


def load_ranking_result(result: Result | PathLike) -> Result:
    """Return `result`, or the result of `evaluate`, `compare` or `run` that is stored at that path."""
    loaded = result if isinstance(result, Result) else read_result(open_store(result))
    if not isinstance(loaded, Result):
        raise UsageError(f"{result} holds no result of evaluate, compare or run.")
    return loaded


def compare_stored(result: Result, options: Mapping[str, Any]) -> Result:
    """Compare the models of one result again, under the verdict `options`."""
    with use_stored_metrics(result.metadata.custom_metrics):
        settings = _merge_settings(result, options)
        result = _replace_baseline(_record_step(result), settings)
        _validate_criteria(result, settings, has_new_guardrails=bool(options.get("guardrail")))
        return compare_models(Aggregates(result, _rebuild_uncertainty(result, settings)), settings)


def compare_store(store: RunStore, max_runs: int | None, last_date: date | None, options: Mapping[str, Any]) -> Result:
    """Compare the models over the latest runs of a store through `last_date`, at most `max_runs` of them."""
    runs = [run for run in select_runs_until(store.list_runs(), last_date) if run.date]
    results = _select_disjoint_runs(store, runs, max_runs)
    if not results:
        raise DataError(f"{store.location} has no runs {f'through {last_date}' if last_date else 'yet'}.")
    message = (
        "Runs were left out: past --last, overlapping a later one, damaged, or before a change of settings or models."
    )
    unused_runs = build_diagnostics_table([Diagnostic("unused_runs", "store", len(runs) - len(results), message)])
    *earlier_results, newest = results
    tables = newest.tables | {"diagnostics": pl.concat([newest.diagnostics, unused_runs])}
    metadata = newest.metadata.model_copy(update={"store": store.location, "earlier_steps": []})
    newest = Result(tables, metadata, newest.read_per_user)
    if not earlier_results:
        return compare_stored(newest, options)
    with use_stored_metrics(newest.metadata.custom_metrics):
        return _compare_dates([*earlier_results, _record_step(newest)], options)


def _record_step(result: Result) -> Result:
    """Return `result` with its present command and verdict options appended to its `earlier_steps`."""
    metadata = result.metadata
    names = [name for name in get_option_names(GateOptions) if name in metadata.settings and name != "gate"]
    step = EarlierStep(command=metadata.command, options={name: metadata.settings[name] for name in names})
    metadata = metadata.model_copy(update={"earlier_steps": [*metadata.earlier_steps, step]})
    return Result(result.tables, metadata, result.read_per_user)


def _compare_dates(results: list[Result], options: Mapping[str, Any]) -> Result:
    newest = results[-1]
    settings = _merge_settings(newest, options)
    by_date = {str(result.metadata.date): _replace_baseline(result, settings) for result in results}
    result, uncertainty = aggregate_dates(by_date, settings)
    _validate_criteria(result, settings, has_new_guardrails=bool(options.get("guardrail")))
    return compare_models(Aggregates(result, uncertainty), settings)


def _merge_settings(result: Result, options: Mapping[str, Any]) -> Settings:
    """Return the stored settings, with the verdict options replaced by `options`."""
    Settings.parse_with_plugins(options, get_option_names(CompareOptions))
    overrides = {name: value for name, value in options.items() if value is not None and name != "plugin"}
    if fixed_names := [name for name in overrides if name not in get_option_names(GateOptions)]:
        raise UsageError(
            f"{format_values(map(format_option_reference, fixed_names))} cannot change once a result is scored. "
            "Compare from the inputs again."
        )
    # A custom metric of the stored run may not be registered in this process.
    stored = {name: value for name, value in result.metadata.settings.items() if name not in ("metrics", "gate")}
    settings = Settings.parse(stored | overrides, list_comparison_options(is_off_policy=result.metadata.is_off_policy))
    if settings.verdict.gate and not result.metadata.holdout:
        raise UsageError(NO_HOLDOUT_MESSAGE)
    return settings


def _replace_baseline(result: Result, settings: Settings) -> Result:
    """Return `result` with `settings`, and without what was computed against another baseline than theirs."""
    metadata, tables = result.metadata, dict(result.tables)
    baseline = settings.verdict.baseline or metadata.models[0]
    if baseline not in metadata.models:
        raise build_unknown_name_error("model for `--baseline`", baseline, metadata.models)
    option_names = list_comparison_options(is_off_policy=metadata.is_off_policy)
    stored_settings = settings.to_dict(option_names) | {"metrics": metadata.settings["metrics"]}
    metadata = metadata.model_copy(update={"settings": stored_settings})
    if baseline == metadata.baseline:
        return Result(tables, metadata, result.read_per_user)

    for name in ("summary", "segments", "segment_summary", "by_date"):
        tables[name] = tables[name].filter(pl.col("metric") != "overlap")
    is_baseline = pl.col("model") == baseline
    baseline_value = pl.col("value").filter(is_baseline).first().over("date", "window", "metric", "k")
    difference = pl.when(~is_baseline).then(pl.col("value") - baseline_value)
    tables["by_date"] = tables["by_date"].with_columns(diff=difference, ci_low=None, ci_high=None)
    # Only the overall per-user rows are stored, so a segment's difference from this baseline has no interval.
    no_uncertainty = _build_uncertainty(Moments.concat([]), result.weights, None, {})
    segment_differences = no_uncertainty.compute_differences(tables["segments"], baseline, settings.scoring.alpha)
    tables["segment_comparison"] = segment_differences.drop("weight")
    tables["comparison"] = tables["comparison"].clear()
    meanings = {name: text for name, text in metadata.meanings.items() if name != "overlap"}
    metadata = metadata.model_copy(update={"baseline": baseline, "meanings": meanings})
    return Result(tables, metadata, result.read_per_user)


def _validate_criteria(result: Result, settings: Settings, *, has_new_guardrails: bool) -> None:
    """Raise `UsageError` if the criteria name a metric or a segment that `result` does not have."""
    criteria = build_criteria(result, settings)
    scored = [format_metric(*row) for row in result.summary.select("metric", "k").unique(maintain_order=True).rows()]
    required = [format_metric(criteria.metric.name, criteria.k)]
    required += [format_metric(limit.metric, limit.k) for limit in criteria.guardrails]
    required += [format_metric(floor.metric, floor.k) for floor in criteria.floors]
    for label in required:
        if label not in scored:
            raise UsageError(
                f"The result has no {label}, only: {format_values(scored)}. Use one of those in `--primary`, "
                "`--guardrail` and `--floor`."
            )
    for limit in criteria.guardrails if has_new_guardrails else ():
        if limit.by and select_segment_rows(result.segments, limit.by, limit.segment).is_empty():
            names = result.segments.select(pl.format("{}:{}", "by", "segment").unique(maintain_order=True)).to_series()
            raise build_unknown_name_error("segment in `--guardrail`", f"{limit.by}:{limit.segment}", names)


def _rebuild_uncertainty(result: Result, settings: Settings) -> Uncertainty:
    """Pair the stored per-user rows again."""
    metadata, per_user = result.metadata, result.per_user
    # A ratio of sums cannot be paired from the per-user rows, so its stored covariance is used.
    ratio_rows = result.comparison.filter(~pl.col("metric").is_in(per_user.columns)).with_columns(**OVERALL)
    ratio_covariances = estimates.recover_covariances(ratio_rows)
    if metadata.dates:
        paired_dates = pair_over_dates(per_user.partition_by("date"), metadata)
        return build_uncertainty_over_dates(result, paired_dates, ratio_covariances, settings)
    paired_values = list(iter_paired_values(per_user, metadata))
    moments = compute_moments(paired_values, metadata, build_criteria(result, settings).metric.name)
    permutation_sums: PermutationSums = {}
    if settings.verdict.test == "permutation":
        nullable_metrics = frozenset(metric.name for metric in all_metrics() if metric.skips)
        permutation_sums = compute_paired_permutation_sums(paired_values, nullable_metrics, settings.verdict.seed)
    return _build_uncertainty(moments, result.weights, ratio_covariances, permutation_sums)


def _build_uncertainty(
    moments: Moments, weights: pl.DataFrame, ratio_covariances: pl.DataFrame | None, permutation_sums: PermutationSums
) -> Uncertainty:
    covariances = estimates.scale_covariances(estimates.compute_mean_covariances(moments), weights)
    if ratio_covariances is not None:
        covariances = pl.concat([covariances, ratio_covariances])
    values = moments.get_means().rename({"term": "metric"})
    return Uncertainty.from_values(values, covariances, moments.win_loss_counts, permutation_sums)


def _select_disjoint_runs(store: RunStore, runs: list[RunInfo], max_runs: int | None) -> list[Result]:
    """Return the newest run and the earlier ones whose windows do not overlap, back to any change, oldest first."""
    selected: list[Result] = []
    for run in reversed(runs):
        if run.corruption and not selected:
            raise DataError(
                f"The newest run of {store.location}, {run.date}, is damaged: {run.corruption} Run its date again."
            )
        if not run.corruption:
            result = read_result(store, run.date)
            if selected and (len(selected) == max_runs or not _have_same_models(result.metadata, selected[0].metadata)):
                break
            if not selected or _ends_before(result, selected[-1]):
                selected.append(result)
        if run.settings_changed:
            break
    return selected[::-1]


def _have_same_models(earlier: RankingMetadata, later: RankingMetadata) -> bool:
    """Return whether two runs have the same models. A model whose path template changed is another model."""
    if earlier.models != later.models:
        return False
    if earlier.model_templates and later.model_templates:
        return earlier.model_templates == later.model_templates
    return _list_undated_paths(earlier) == _list_undated_paths(later)


def _list_undated_paths(metadata: RankingMetadata) -> list[str]:
    """Return the models' paths without their dates, for a run of format 1 or 2, which stored no templates."""
    return [_DATE_IN_PATH.sub("", table.source) for table in metadata.inputs if table.is_dump]


def _ends_before(earlier: Result, later: Result) -> bool:
    end, start = earlier.windows["end"][0], later.windows["start"][0]
    return bool(end and start) and datetime.fromisoformat(end) <= datetime.fromisoformat(start)
