"""Collects the item counts on which `decision.popularity_leak` judges a model whose lists are mostly the same."""

from datetime import datetime
from functools import partial

import polars as pl

from recoeval.decision.doubts import Doubt
from recoeval.decision.popularity_leak import check_popularity_leak, find_common_list
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.shard import Shard
from recoeval.engine.windows import is_between
from recoeval.pipeline.scored_job import ScoredJob


def find_popularity_leaks(scored: ScoredJob) -> list[Doubt]:
    """Return the doubts. The events are read only if a model with a common list hits more users than another model.

    A model that loses is not doubted: if it is the live one, the window's popularity may be the effect of its lists.
    """
    history_table = scored.session.dataset.train or scored.session.dataset.events
    if history_table is None or not history_table.has_role("time"):
        return []
    hit_user_counts = {model: _count_hit_users(scored, model) for model in scored.plan.sources}
    suspects = []
    for model in scored.plan.models:
        weaker_models = [other for other, count in hit_user_counts.items() if count < hit_user_counts[model]]
        if weaker_models and (common_list := find_model_common_list(scored, model)) is not None:
            suspects.append((model, common_list, weaker_models))
    if not suspects:
        return []
    is_in_window = scored.events.relevance.is_positive & scored.plan.windows[0].is_inside
    window_counts = scored.session.runner.map(partial(_count_users, is_in_window), "Counting the window's items")
    window, history = sum_counts(window_counts, "users"), _count_history_users(scored, history_table.key)
    return [doubt for suspect in suspects for doubt in check_popularity_leak(*suspect, window, history)]


def find_model_common_list(scored: ScoredJob, model: str) -> pl.Series | None:
    """Return the top items of `model` if its lists were sampled and are mostly the same, and otherwise None."""
    samples = scored.totals.slot_samples.get(model)
    return find_common_list(pl.concat(samples)) if samples else None


def _count_hit_users(scored: ScoredJob, model: str) -> int:
    population = scored.get_population(model)
    return population.evaluated - population.unserved - population.served_no_hit


def _count_users(is_counted: pl.Expr, shard: Shard) -> pl.DataFrame:
    rows = shard.scan_canonical("events").filter(is_counted).drop_nulls("item")
    return rows.group_by("item").agg(users=pl.col("user").n_unique()).collect()


def _count_history_users(scored: ScoredJob, table_key: str) -> pl.DataFrame:
    """Return the `users` for each `item` and `age`, which is in hours before the last earlier event."""
    assert scored.plan.evidence is not None
    runner = scored.session.runner
    is_counted = scored.events.history_relevance.is_positive & pl.col("time").is_not_null()
    if table_key == "events":
        is_counted &= is_between(None, scored.plan.evidence.history_end)
    last_times = runner.map(partial(_find_last_time, table_key, is_counted), "Reading history")
    if (last_time := max(filter(None, last_times), default=None)) is None:
        return pl.DataFrame()
    count_users = partial(_count_users_by_age, table_key, is_counted, last_time)
    return sum_counts(runner.map(count_users, "Counting earlier items"), "users")


def _find_last_time(table_key: str, is_counted: pl.Expr, shard: Shard) -> datetime | None:
    last_time: datetime | None = shard.frames[table_key].filter(is_counted).select(pl.max("time")).collect().item()
    return last_time


def _count_users_by_age(table_key: str, is_counted: pl.Expr, last_time: datetime, shard: Shard) -> pl.DataFrame:
    hours = (last_time - pl.col("time")).dt.total_hours() + 1
    # Rounded to powers of √2, which bounds the rows per item.
    age = 2 ** ((2 * hours.log(2)).round() / 2)
    rows = shard.scan_canonical(table_key).filter(is_counted).drop_nulls("item")
    return rows.group_by("item", age=age).agg(users=pl.col("user").n_unique()).collect()
