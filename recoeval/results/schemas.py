"""The columns of each result table. A null `k` means the entire list."""

from collections.abc import Mapping

import polars as pl

# The type is None where it depends on the input, as for ids and timestamps. A tuple lists the allowed types, of
# which the first is the default.
_ColumnType = type[pl.DataType] | tuple[type[pl.DataType], ...] | None
Schema = Mapping[str, _ColumnType]
# A number of rows, or the sum of their weights.
_WEIGHTED_COUNT = (pl.Int64, pl.Float64)


def _declare_columns(dtype: _ColumnType, *names: str) -> Schema:
    return dict.fromkeys(names, dtype)


def _merge_columns(*schemas: Schema) -> Schema:
    return {name: dtype for schema in schemas for name, dtype in schema.items()}


DIAGNOSTICS: Schema = {"code": pl.String, "table": pl.String, "count": pl.Int64, "message": pl.String}

# Evaluations and comparisons of ranked lists.
_SEGMENT_KEY: Schema = {"by": pl.String, "segment": pl.String}
_SERIES_KEY: Schema = {"model": pl.String, "window": pl.String, "metric": pl.String, "k": pl.Int64}
_DIFFERENCE = _merge_columns(
    _declare_columns(pl.String, "model", "baseline", "window", "metric"),
    {"k": pl.Int64},
    _declare_columns(pl.Float64, "diff", "ci_low", "ci_high", "lift", "lift_ci_low", "lift_ci_high"),
    _declare_columns(pl.Int64, "wins", "ties", "losses"),
    _declare_columns(pl.Float64, "detectable_lift", "value", "baseline_value", "std_error"),
    {"users": pl.Int64},
    _declare_columns(pl.Float64, "baseline_std_error", "covariance", "loss_sum", "loss_squares", "df"),
)
SUMMARY = _merge_columns(
    _SERIES_KEY,
    _declare_columns(pl.Float64, "value", "ci_low", "ci_high"),
    {"users": pl.Int64, "std_error": pl.Float64, "requests": pl.Int64, "df": pl.Float64},
)
SEGMENTS = _merge_columns(_SEGMENT_KEY, SUMMARY)
SEGMENT_SUMMARY = _merge_columns(
    {"by": pl.String},
    _SERIES_KEY,
    {"segments": pl.Int64, "mean_over_segments": pl.Float64, "worst_segment": pl.String},
    _declare_columns(pl.Float64, "worst_value", "mean_over_users"),
)
COMPARISON = _merge_columns(_DIFFERENCE, _declare_columns(pl.Float64, "p_value", "p_adjusted", "p_pass"))
SEGMENT_COMPARISON = _merge_columns(_SEGMENT_KEY, _DIFFERENCE)
WINDOWS = _merge_columns(
    _declare_columns(pl.String, "window", "start", "end"),
    _declare_columns(pl.Int64, "days", "days_with_data"),
)
POPULATION = _merge_columns(
    _declare_columns(pl.String, "model", "window"),
    _declare_columns(pl.Int64, "evaluated", "unserved", "served_no_hit", "no_positives", "positives", "cold"),
)
DOUBTS: Schema = {"code": pl.String, "model": pl.String, "message": pl.String, "count": pl.Int64, "other": pl.String}
FINDINGS = _merge_columns(
    _declare_columns(pl.String, "code", "model", "status", "message"), {"count": pl.Int64, "other": pl.String}
)
SENSITIVITY = _merge_columns(
    _declare_columns(pl.String, "code", "interpretation", "model", "baseline", "metric"),
    {"k": pl.Int64},
    _declare_columns(pl.Float64, "value", "baseline_value", "diff", "std_error", "baseline_std_error", "covariance"),
    {"users": pl.Int64, "df": pl.Float64},
)
CURVE = _merge_columns(
    {"model": pl.String, "window": pl.String, "k": pl.Int64},
    _declare_columns(pl.Float64, "precision", "recall", "f1"),
    {"best": pl.Boolean},
)
VOLUME: Schema = {"date": pl.Date, "events": pl.Int64}
POSITIONS = _merge_columns(
    _declare_columns(pl.String, "model", "window"),
    _declare_columns(pl.Int64, "position", "shown", "hits"),
)
PER_ITEM = _merge_columns(
    {"model": pl.String, "window": pl.String, "k": pl.Int64, "item": None},
    _declare_columns(pl.Int64, "shown", "hits", "positives"),
)
VALUE_TOTALS = _merge_columns(
    _SEGMENT_KEY,
    {"model": pl.String, "window": pl.String, "k": pl.Int64},
    _declare_columns(pl.Float64, "total", "positives_total"),
)
VALUE_TAILS = _merge_columns(
    _SEGMENT_KEY,
    {"model": pl.String, "window": pl.String, "k": pl.Int64, "metric": pl.String, "top_users": pl.Int64},
    _declare_columns(pl.Float64, "top_recall", "mean_value", "second_largest_share"),
)
WEIGHTS = _merge_columns(
    _declare_columns(pl.String, "model", "window"),
    _declare_columns(pl.Float64, "effective_sample_size", "effective_rewards", "mean_weight", "max_weight"),
    {"std_error_factor": pl.Float64},
)
WEIGHT_BINS = _merge_columns(
    _declare_columns(pl.String, "model", "window"),
    {"min_weight": pl.Float64, "slots": pl.Int64, "weighted_reward": pl.Float64},
)
BY_DATE = _merge_columns(
    {"date": pl.String},
    _SERIES_KEY,
    _declare_columns(pl.Float64, "value", "diff", "ci_low", "ci_high"),
    {"users": pl.Int64, "start": pl.String, "end": pl.String},
)
TREND = _merge_columns(
    SUMMARY,
    _declare_columns(pl.Float64, "cold_share", "unserved_share", "pool_size"),
    {"traffic": pl.Int64, "returning_value": pl.Float64, "diff": pl.Float64},
)


# `funnel`.
def _declare_estimates(*names: str) -> Schema:
    return {f"{name}{suffix}": pl.Float64 for name in names for suffix in ("", "_ci_low", "_ci_high")}


FUNNEL_SOURCES = _merge_columns({"source": pl.String}, _declare_estimates("recall", "unique_recall"))
FUNNEL_STAGES = _merge_columns({"stage": pl.String}, _declare_estimates("share"))

# `classify`.
CONFUSION: Schema = {"truth": pl.String, "predicted": pl.String, "count": _WEIGHTED_COUNT}
# Each additional F-score adds a column.
CLASSES = _merge_columns(
    {"label": pl.String},
    _declare_columns(pl.Float64, "precision", "recall", "f1"),
    _declare_columns(_WEIGHTED_COUNT, "support", "predicted", "hits"),
)
THRESHOLD_CURVE = _declare_columns(pl.Float64, "threshold", "precision", "recall", "f1")
CLASS_SEGMENTS = _merge_columns(_SEGMENT_KEY, {"metric": pl.String, "value": pl.Float64, "rows": pl.Int64})
RELIABILITY: Schema = {"score": pl.Float64, "truth": pl.Float64, "rows": pl.Int64}

# `explain`.
_ITEM: Schema = {"item": None, "title": pl.String}
LISTS = _merge_columns(
    {"model": pl.String, "request": pl.String, "position": pl.Int64},
    _ITEM,
    _declare_columns(pl.Boolean, "hit", "seen_before"),
)
POSITIVES = _merge_columns({"request": pl.String}, _ITEM, {"gain": pl.Float64, "time": None, "requests": pl.Int64})
HISTORY_ITEMS = _merge_columns(_ITEM, {"time": None, "events": pl.Int64})
SELECTED_USERS = _merge_columns(
    {"user": None, "model": pl.String},
    _declare_columns(pl.Float64, "diff", "value", "baseline_value"),
)
SELECTED_ITEMS = _merge_columns(
    _ITEM,
    {"model": pl.String},
    _declare_columns(pl.Int64, "diff", "hits", "baseline_hits", "shown", "baseline_shown", "positives"),
)

# `--examples`. `role` is list, positive, history or anchor, and `total` counts a role's items before truncation.
EXAMPLES = _merge_columns(
    {"example": pl.Int64},
    _declare_columns(pl.String, "selection", "model", "baseline", "metric"),
    {"k": pl.Int64},
    _declare_columns(pl.Float64, "value", "baseline_value", "diff"),
    {"requests": pl.Int64, "history_start": pl.Date},
)
EXAMPLE_ITEMS = _merge_columns(
    {"example": pl.Int64, "role": pl.String, "model": pl.String, "position": pl.Int64},
    _ITEM,
    _declare_columns(pl.Boolean, "hit", "seen_before"),
    {"total": pl.Int64},
)

# `check`, `history` and `split`.
CHECKS = _merge_columns(
    {"model": pl.String, "check": pl.String, "value": pl.Float64, "bound": pl.String, "limit": pl.Float64},
    {"passed": pl.Boolean, "count": pl.Int64, "total": pl.Int64, "meaning": pl.String},
)
HISTORY = _merge_columns(
    {"date": pl.Date, "settings_changed": pl.String, "decision": pl.String},
    TREND,
    {"usual": pl.Float64, "change": pl.Float64, "unusual": pl.Boolean},
)
MOVES = _merge_columns(
    _declare_columns(pl.Date, "date", "last_date"),
    _SERIES_KEY,
    _declare_columns(pl.Float64, "value", "usual", "change", "last_value"),
    {"explanation": pl.String, "incident": pl.Int64, "worse": pl.Boolean},
)
FOLDS: Schema = {"cutoff": pl.String, "end": pl.String, "train": pl.Int64, "test": pl.Int64}


def _get_default_type(dtype: _ColumnType) -> type[pl.DataType]:
    return dtype[0] if isinstance(dtype, tuple) else dtype or pl.String


def conform_to_schema(table: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Return `table` with the columns and types of `schema`. Missing columns are null, and extra columns are kept."""
    if not table.width:
        return pl.DataFrame(schema={name: _get_default_type(dtype) for name, dtype in schema.items()})
    table_schema = table.schema
    new_columns: list[pl.Expr | pl.Series] = []
    for name, dtype in schema.items():
        if name not in table_schema:
            new_columns.append(pl.lit(None, _get_default_type(dtype)).alias(name))
        elif dtype and table_schema[name] not in (dtype if isinstance(dtype, tuple) else (dtype,)):
            new_columns.append(table[name].cast(_get_default_type(dtype)))
    return table.with_columns(new_columns) if new_columns else table
