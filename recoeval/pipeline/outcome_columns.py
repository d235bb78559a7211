"""Finds the columns of the event log that have no role but may be the outcome of each event."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from recoeval.engine.aggregates import merge_shards
from recoeval.engine.plan import OutcomeRule
from recoeval.engine.shard import Shard
from recoeval.inputs.columns.event_types import NO_INTEREST_WORD
from recoeval.inputs.columns.values import is_text
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.probes import read_spread_sample
from recoeval.inputs.tables import Table
from recoeval.pipeline.session import Session

_MAX_SCALE_VALUES = 11
_ZERO_WORD = f"^(false|f|no|n|{NO_INTEREST_WORD.pattern})$"
_MISSING_WORDS = ["", "na", "n/a", "nan", "nat", "null", "none", "\\n"]
# This many rows usually show that a column has too many values to be a scale, which spares hashing all of it.
_PROBE_ROWS = 10_000


@dataclass(frozen=True)
class _ColumnValues:
    """A column's counts, in which empty cells are zeros too, and its distinct values up to one more than a scale's."""

    empty_count: int
    zero_count: int
    non_zero_count: int
    distinct_values: frozenset[float]


def _parse_outcome(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return a column as numbers. A word such as "no" or "ignored" is 0, and another value, such as a time, is 1."""
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration):
        return values.to_physical().cast(pl.Float64).fill_nan(None)
    if dtype.is_temporal():
        return values.is_not_null().cast(pl.Float64)
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    numbers = text.str.replace(_ZERO_WORD, "0").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.when(~text.is_in(_MISSING_WORDS)).then(numbers.fill_null(1.0))


def _find_two_labels(values: pl.Series) -> list[str]:
    """Return the values of a column that has two words of unknown meaning, such as "kept" and "listed", or none."""
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum) or values.has_nulls() or values.n_unique() != 2:
        return []
    labels = values.cast(pl.String).unique().sort()
    numbers = labels.to_frame("label").select(_parse_outcome(pl.col("label"), pl.String())).to_series()
    return labels.to_list() if numbers.eq_missing(1.0).all() else []


def _has_other_outcomes(values: pl.Series) -> bool:
    """Return whether any of `values` is not read as 1, as every timestamp and free text is."""
    numbers = values.to_frame("value").select(_parse_outcome(pl.col("value"), values.dtype)).to_series()
    return numbers.ne_missing(1.0).any()


def _may_be_outcome(first_values: pl.Series) -> bool:
    # A log may have all its interactions before its impressions.
    return _has_other_outcomes(first_values) or first_values.n_unique() == 1 or bool(_find_two_labels(first_values))


def _list_unused_columns(events: Table) -> list[str]:
    sample = events.reading.layout.sample
    return [
        name
        for name in events.unused_columns
        if name not in events.raw.partition_keys and sample[name].dtype not in (pl.Binary, pl.Object)
    ]


def _list_outcome_columns(events: Table) -> list[str]:
    """Return the columns without a role, except those whose sampled rows are all timestamps or free text."""
    layout = events.reading.layout
    columns = _list_unused_columns(events)
    varied_columns = [name for name in columns if not _may_be_outcome(layout.sample[name])]
    spread_sample = read_spread_sample(events.raw, layout, varied_columns)
    return [name for name in columns if name not in varied_columns or _has_other_outcomes(spread_sample[name])]


def add_outcome_fields(dataset: Dataset) -> Dataset:
    """Return the dataset with the possible outcome columns in the frame of its event log."""
    if dataset.events is None or not (columns := _list_outcome_columns(dataset.events)):
        return dataset
    return replace(dataset, events=dataset.events.add_fields(columns))


def find_outcome_rules(session: Session, is_counted: pl.Expr) -> tuple[OutcomeRule, ...]:
    """Return each reading of the columns as the outcome that can remove some, but not all, `is_counted` events."""
    events = session.dataset.events
    assert events is not None
    fields = {name: field for name in _list_unused_columns(events) if (field := events.find_attribute_field(name))}
    if not fields:
        return ()
    schema = events.frame.collect_schema()
    parsed = {
        name: _parse_outcome(pl.selectors.by_name(field).as_expr(), schema[field]) for name, field in fields.items()
    }
    sample = events.reading.layout.sample
    labels = {name: two_labels for name in fields if (two_labels := _find_two_labels(sample[name]))}
    for name, (_, second_label) in labels.items():
        parsed[name] = (pl.selectors.by_name(fields[name]).as_expr().cast(pl.String) == second_label).cast(pl.Float64)
    surveys = merge_shards(session.runner.map(partial(_survey_columns, parsed, is_counted), "Reading other columns"))
    rules = [
        rule
        for name, field in fields.items()
        for rule in _build_rules(name, field, parsed[name], surveys[name], labels.get(name), schema[field])
    ]
    # A log may have one column for each kind of interaction, and an impression is then zero in all of them.
    sparse_columns = [
        name for name in fields if name not in labels and 0 < surveys[name].non_zero_count <= surveys[name].zero_count
    ]
    if len(sparse_columns) > 1:
        is_any_outcome = pl.any_horizontal(parsed[name] != 0 for name in sparse_columns)
        description = f"only the events count in which {' or '.join(map(repr, sparse_columns))} is not zero or empty"
        rules.append(OutcomeRule(tuple(fields[name] for name in sparse_columns), is_any_outcome, description))
    return tuple(rules)


def _survey_columns(columns: Mapping[str, pl.Expr], is_counted: pl.Expr, shard: Shard) -> dict[str, _ColumnValues]:
    rows = shard.frames["events"].filter(is_counted).select(value.alias(name) for name, value in columns.items())
    surveys = {}
    for column in rows.collect():
        distinct_values = column.head(_PROBE_ROWS).drop_nulls().unique()
        if len(distinct_values) <= _MAX_SCALE_VALUES:
            distinct_values = column.drop_nulls().unique()
        non_zero_count = int((column != 0).sum())
        surveys[column.name] = _ColumnValues(
            column.null_count(),
            len(column) - non_zero_count,
            non_zero_count,
            frozenset(distinct_values.head(_MAX_SCALE_VALUES + 1)),
        )
    return surveys


def _build_rules(
    column: str, field: str, value: pl.Expr, survey: _ColumnValues, labels: list[str] | None, dtype: pl.DataType
) -> Iterator[OutcomeRule]:
    """Yield the rules for a column, in which the two `labels`, if any, have the `value` 0 and 1.

    An empty cell counts as 0, since many logs fill an outcome only if it occurs. Outcomes are rarer than impressions,
    so the rarer of two labels may be one, and so may the zeros of a flag that is mostly set, such as "skipped".
    """
    zero_text = "zero, empty or a word such as 'ignored'" if is_text(dtype) else "zero or empty"
    distinct_values = survey.distinct_values
    rarer_value = int(survey.non_zero_count <= survey.zero_count - survey.empty_count)
    if survey.zero_count and survey.non_zero_count:
        if not labels:
            yield OutcomeRule((field,), value != 0, f"only the events whose {column!r} is not {zero_text} count")
        if labels or (distinct_values == {0, 1} and rarer_value == 0):
            label = repr(labels[rarer_value]) if labels else "zero"
            yield OutcomeRule((field,), value == rarer_value, f"only the events whose {column!r} is {label} count")
    if 1 < len(distinct_values) <= _MAX_SCALE_VALUES:
        midpoint = (min(distinct_values) + max(distinct_values)) / 2
        if any((number > midpoint) != (number != 0) for number in distinct_values):
            yield OutcomeRule((field,), value > midpoint, f"only the events with {column!r} above {midpoint:g} count")
