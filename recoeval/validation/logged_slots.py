"""Validation of the positions, propensities and rewards of an off-policy job, and of its policies."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import polars as pl

from recoeval import limits
from recoeval.engine.runners.base import Runner
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.survey import is_missing
from recoeval.errors import DataError, format_count
from recoeval.inputs.tables import Table

# Probabilities that were rounded for storage do not add up exactly.
_PROBABILITY_TOLERANCE = 1e-3


class _ValueRule(NamedTuple):
    """A condition that each value of the column of `role` must meet, and how an error describes a violation."""

    role: str
    is_valid: pl.Expr
    violation: str
    advice: str

    @property
    def is_violated(self) -> pl.Expr:
        """The predicate for the invalid values, which include null."""
        return ~self.is_valid.fill_null(False)


class LogSurvey(NamedTuple):
    """The distinct `positions` of a log in ascending order, and whether any of its propensities is below 1.

    If the log has a request column, `positions` may have only the lowest and the highest.
    """

    positions: list[int]
    is_randomized: bool


_POSITION_RULE = _ValueRule(
    "rank",
    pl.col("rank").is_between(0, limits.MAX_POSITION) & (pl.col("rank") == pl.col("rank").floor()),
    f"is not a whole number from 0 to {limits.MAX_POSITION:,}",
    "Write the position of each slot, from 0 or 1.",
)
_PROPENSITY_RULE = _ValueRule(
    "propensity",
    pl.col("propensity").cast(pl.Float64).is_between(0, 1, closed="right"),
    "is missing or outside (0, 1]",
    "A propensity is the probability that the logging policy put that item at that position.",
)
_REWARD_RULE = _ValueRule(
    "relevance",
    is_missing("relevance") | (pl.col("relevance") >= 0),
    "is negative",
    "Rewards must be 0 or more. If those values mean no reward, pass `--min-relevance 0`.",
)
_PROBABILITY_RULE = _ValueRule(
    "probability",
    pl.col("probability").cast(pl.Float64).is_between(0, 1),
    "is missing or outside [0, 1]",
    "If it is the score of a deterministic list, pass `--column score=probability`.",
)


def survey_log(log: Table, row_filter: pl.Expr, runner: Runner, *, allows_negative_rewards: bool) -> LogSurvey:
    """Survey the rows of `log` that pass `row_filter`, and raise `DataError` if any has an invalid value."""
    rules = [_POSITION_RULE, _PROPENSITY_RULE, *([] if allows_negative_rewards else [_REWARD_RULE])]
    rules = [rule for rule in rules if log.has_role(rule.role)]
    model = ModelTable(log.name, log.key)
    survey = _survey_values(log, model, row_filter, rules, runner)
    if log.has_role("request"):
        positions = pl.concat([survey["min_position"], survey["max_position"]])
    else:
        positions = pl.concat(runner.map(partial(_read_distinct_positions, model, row_filter), f"Checking {log.label}"))
    positions = positions.drop_nulls().cast(pl.Int64).unique().sort()
    return LogSurvey(positions.to_list(), bool(survey["is_randomized"].any()))


def survey_stochastic_policy(table: Table, model: ModelTable, key_roles: Sequence[str], runner: Runner) -> int:
    """Return the lowest position of `model`, and raise `DataError` unless it has a distribution at each position."""
    survey = _survey_values(table, model, pl.lit(True), [_POSITION_RULE, _PROBABILITY_RULE], runner)
    shard_sums = runner.map(partial(_find_invalid_sums, model, key_roles), "Checking probabilities")
    for invalid_sums in shard_sums:
        if invalid_sums.height:
            row = invalid_sums.row(0, named=True)
            location = "".join(f" of {role} {row[role]}" for role in key_roles[-1:])
            column = table.get_source_column("probability")
            raise DataError(
                f"{table.label}: {column!r} adds up to {row['probability']:.4g} at position {row['rank']:g}{location}, "
                "and a stochastic policy needs a sum of 1 at each position. If it is the score of a deterministic "
                f"list, pass `--column score={column}`."
            )
    return int(survey["min_position"].drop_nulls().cast(pl.Int64).sort()[0])


def validate_common_list(table: Table, model: ModelTable, runner: Runner) -> None:
    """Raise `DataError` unless the rows of a model without a key column form one ordered list."""
    rows = next(iter(runner.map(partial(_read_list_rows, model), "Reading lists")))
    order_role = next(filter(table.has_role, ("rank", "score")), None)
    if order_role and rows.select(is_missing(order_role).any()).item():
        raise DataError(
            f"{table.label}: {table.get_source_column(order_role)!r} orders the list, but is missing or NaN in some "
            f"rows. Give those rows a {order_role}, or remove them."
        )
    for role in filter(table.has_role, ("rank", "item")):
        repeated_values = rows[role].filter(rows[role].is_duplicated())
        if len(repeated_values):
            raise DataError(
                f"{table.label} has no user or request column, so it is one list for everyone, but it repeats the "
                f"{role} {repeated_values[0]}. Name its key with `--column user=NAME` or `--column request=NAME` or, "
                "for a stochastic policy, its probabilities with `--column probability=NAME`."
            )


def _survey_values(
    table: Table, model: ModelTable, row_filter: pl.Expr, rules: Sequence[_ValueRule], runner: Runner
) -> pl.DataFrame:
    """Return each shard's `min_position`, `max_position` and `is_randomized`. A violated rule raises `DataError`."""
    survey = pl.concat(runner.map(partial(_survey_shard, model, row_filter, rules), f"Checking {table.label}"))
    for rule in rules:
        if survey[f"violates_{rule.role}"].any():
            find_values = partial(_count_invalid_values, model, row_filter & rule.is_violated, rule.role)
            violations = pl.concat(runner.map(find_values, f"Checking {table.label}")).filter(pl.col("len") > 0)
            example = violations[rule.role][0]
            raise DataError(
                f"{table.label}: {table.get_source_column(rule.role)!r} {rule.violation} in "
                f"{format_count(int(violations['len'].sum()), 'row')}, such as "
                f"{'an empty value' if example is None else example}. {rule.advice}"
            )
    return survey


def _survey_shard(model: ModelTable, row_filter: pl.Expr, rules: Sequence[_ValueRule], shard: Shard) -> pl.DataFrame:
    rows = shard.scan_raw(model).filter(row_filter)
    is_randomized = pl.col("propensity") < 1 if "propensity" in rows.collect_schema() else pl.lit(False)
    flags = {f"violates_{rule.role}": rule.is_violated for rule in rules} | {"is_randomized": is_randomized}
    aggregations = {name: flag.any() for name, flag in flags.items()}
    return rows.select(**aggregations, min_position=pl.min("rank"), max_position=pl.max("rank")).collect()


def _read_distinct_positions(model: ModelTable, row_filter: pl.Expr, shard: Shard) -> pl.Series:
    return shard.scan_raw(model).filter(row_filter).select("rank").unique().collect().to_series()


def _count_invalid_values(model: ModelTable, is_invalid: pl.Expr, role: str, shard: Shard) -> pl.DataFrame:
    return shard.scan_raw(model).filter(is_invalid).select(pl.len(), pl.first(role)).collect()


def _find_invalid_sums(model: ModelTable, key_roles: Sequence[str], shard: Shard) -> pl.DataFrame:
    """Return the first key and position at which the probabilities do not add up to 1, if there is one."""
    keys = [*key_roles, "rank"]
    rows = shard.scan_canonical(model).drop_nulls([*key_roles, "item"])
    sums = rows.group_by(keys).agg(pl.col("probability").cast(pl.Float64).sum())
    return sums.filter((pl.col("probability") - 1).abs() > _PROBABILITY_TOLERANCE).sort(keys).head(1).collect()


def _read_list_rows(model: ModelTable, shard: Shard) -> pl.DataFrame:
    return shard.scan_canonical(model).drop_nulls("item").collect()
