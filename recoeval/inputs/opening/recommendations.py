"""Maps the columns of recommendations to roles."""

import re
from collections.abc import Iterable, Mapping

import polars as pl

from recoeval.errors import DataError, format_values
from recoeval.inputs.columns.numbers import has_fractions
from recoeval.inputs.columns.roles import (
    find_column,
    has_role_name,
    is_date_name,
    is_discriminator_name,
    is_label_name,
    normalize_column_name,
)
from recoeval.inputs.columns.values import cast_to_string, select_column
from recoeval.inputs.fields import DATE, DISCRIMINATOR_PREFIX, REQUEST_DISCRIMINATOR, STATED_SCORE, TIME_DISCRIMINATOR
from recoeval.inputs.layouts.long import POSITION
from recoeval.inputs.opening.unmapped import UnmappedTable
from recoeval.inputs.probes import read_spread_sample
from recoeval.inputs.tables import Field, ReadPlan, Table

_PREDICTION_NAME = r"y?(pred|predicted|prediction|hat|est)(score)?"
_INDEX_NAME = r"(unnamed|indexlevel)\d*|index|"


def map_recommendations(
    table: UnmappedTable,
    key_fields: dict[str, Field],
    attribute_names: Iterable[str] = (),
    *,
    model_column: str | None = None,
    with_scores: bool = False,
) -> Table:
    """Return `table` as recommendations.

    Args:
        table: The opened input.
        key_fields: The fields of its ids, and of its timestamp if the job reads that.
        attribute_names: Columns to add as attribute fields, if the table has them.
        model_column: The column that names each row's model, if the table has it.
        with_scores: Whether to read scores that do not affect the order.
    """
    fields = dict(key_fields)
    if model_column and (name := find_column(model_column, table.get_free_columns(fields))):
        fields["model"] = Field((name,), cast_to_string)
    attribute_fields = table.build_attribute_fields(attribute_names)
    fields |= _build_order_fields(table, fields, attribute_fields, with_scores)
    fields |= _build_evidence_fields(table, fields) | attribute_fields
    return Table(table.name, table.raw, ReadPlan(table.raw.label, table.layout, fields), is_recommendations=True)


def _build_order_fields(
    table: UnmappedTable, key_fields: dict[str, Field], attribute_fields: dict[str, Field], with_scores: bool
) -> dict[str, Field]:
    """Return the rank and score fields. Raise if a column without a role may be the score."""
    raw = table.raw
    has_positions = POSITION in table.layout.sample
    uses_row_order = "row" in table.options.columns["rank"] and not table.roles.find_assigned("rank", table.columns)
    fields: dict[str, Field] = {}
    for role in () if uses_row_order else ("rank", "score"):
        candidates = table.get_free_columns(key_fields | fields)
        if has_positions:
            # A value that is stored once beside an entire list cannot order it.
            candidates = [name for name in candidates if name not in raw.sample or raw.sample[name].dtype.is_nested()]
        if name := table.roles.find(role, candidates):
            fields[role] = table.build_number_field(role, name)
    if has_positions and "rank" not in fields:
        fields["rank"] = Field((POSITION,))

    score = fields["score"].source if "score" in fields else ""
    may_be_label = is_label_name(score) or _is_grade_beside_prediction(table, score)
    is_score_ambiguous = may_be_label and not table.roles.find_assigned("score", [score])
    if is_score_ambiguous or not (fields or uses_row_order):
        alternatives = _find_unmapped_numbers(table, key_fields | attribute_fields | fields)
        # Ordered by a label, any model would be perfect.
        example = next(
            (name for name in alternatives if not has_role_name(name, "relevance", "events") and name != "y"), "NAME"
        )
        if alternatives and "rank" in fields:
            del fields["score"]
        elif alternatives and is_score_ambiguous:
            raise DataError(
                f"{raw.label} has {score!r}, which may be the truth, beside {format_values(alternatives)}, which may "
                f"be the model's prediction. Name the prediction, as in `--column recs.score={example}`."
            )
        elif alternatives:
            raise DataError(
                f"{raw.label} has no rank or score column, but {format_values(alternatives)} may be one. If the model "
                f"produced it and it is not an outcome, pass `--column score={example}` or `--column rank={example}`. "
                "To keep the row order, pass `--column rank=row`."
            )
    if fields.keys() >= {"rank", "score"}:
        fields[STATED_SCORE] = fields["score"].ignore_invalid()
        if fields["rank"].source == POSITION and not with_scores:
            del fields["score"]
    return fields


def _is_grade_beside_prediction(table: UnmappedTable, score: str) -> bool:
    """Return whether a column named score has whole numbers beside fractional predictions, as in some test sets."""
    if normalize_column_name(score) != "score" or has_fractions(table.layout.sample[score]):
        return False
    predictions = [name for name in table.columns if re.fullmatch(_PREDICTION_NAME, normalize_column_name(name))]
    # Predictions that are clipped to the top grade come first in a table that is sorted by them.
    return any(map(has_fractions, read_spread_sample(table.raw, table.layout, predictions)))


def _find_unmapped_numbers(table: UnmappedTable, fields: Mapping[str, Field]) -> list[str]:
    """Return the numeric columns that have a name, and no role or other known meaning."""
    return table.find_numeric_columns(
        name
        for name in table.get_free_columns(fields)
        if not re.fullmatch(_INDEX_NAME, normalize_column_name(name))
        and not (has_role_name(name, "user") or has_role_name(name, "request"))
        and not (is_date_name(name) or is_discriminator_name(name) or name in table.raw.partition_keys)
    )


def _build_evidence_fields(table: UnmappedTable, fields: dict[str, Field]) -> dict[str, Field]:
    """Return the fields that may show several lists for one key, or the generation date."""
    free_columns = table.get_free_columns(fields)
    is_per_request = bool(fields.keys() & {"request", "time"})
    time_columns = [name for name in free_columns if has_role_name(name, "time")]
    discriminators = {DISCRIMINATOR_PREFIX + name: name for name in free_columns if is_discriminator_name(name)}
    if "request" not in fields and (request := table.roles.find("request", free_columns)):
        discriminators[REQUEST_DISCRIMINATOR] = request
    if not is_per_request and not table.roles.is_disabled("time"):
        for name in [name for name in time_columns if name not in discriminators.values()]:
            is_request_time = TIME_DISCRIMINATOR not in discriminators and not _holds_only_dates(table, name)
            discriminators[TIME_DISCRIMINATOR if is_request_time else DISCRIMINATOR_PREFIX + name] = name
    raw = table.raw
    constant_keys = {key for key in raw.partition_keys if len({file.partitions.get(key) for file in raw.files}) == 1}
    evidence = {field: Field((name,)) for field, name in discriminators.items() if name not in constant_keys}
    # The time of a request does not show when its model was trained.
    dates = [name for name in free_columns if is_date_name(name) and not (is_per_request and name in time_columns)]
    return evidence | {DATE + name: Field((name,)) for name in dates}


def _holds_only_dates(table: UnmappedTable, name: str) -> bool:
    sample = table.layout.sample
    if sample[name].dtype == pl.Date:
        return True
    values = select_column(name)
    if sample[name].dtype == pl.Datetime:
        are_dates = (values.dt.epoch("s") % 86_400 == 0).all()
    else:
        are_dates = values.cast(pl.String).str.contains(r"^(\d{8}|\d+[-/.]\d+[-/.]\d+([ T]00:00:00.*)?)?$").all()
    return bool(sample.select(are_dates).item() and table.aggregate_files([are_dates])[name].all())
