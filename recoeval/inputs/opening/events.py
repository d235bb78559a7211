"""Maps the columns of an event log or a training table to roles."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from recoeval.errors import DataError, format_values
from recoeval.inputs.columns.event_types import is_event_type, shows_interest, shows_no_interest
from recoeval.inputs.columns.roles import get_name_tiers, normalize_column_name
from recoeval.inputs.columns.skipping import build_skip_predicate
from recoeval.inputs.columns.values import cast_to_string, is_text, normalize_text, select_column
from recoeval.inputs.opening.time_columns import build_time_field
from recoeval.inputs.opening.unmapped import UnmappedTable
from recoeval.inputs.probes import read_spread_sample
from recoeval.inputs.tables import Field, ReadPlan, Table
from recoeval.storage.files import File

EVENT_ROLES = ("time", "type", "rating", "relevance", "quantity", "propensity")
_MAX_EVENT_TYPE_COUNT = 100
_SMALL_LABEL = r"(?i)^(true|false|(-1|10|\d)(\.0+)?)$"


def map_events(
    table: UnmappedTable,
    id_fields: dict[str, Field],
    required_roles: Collection[str],
    attribute_names: Iterable[str] = (),
    positive_types: Collection[str] = (),
) -> Table:
    """Return `table` as an event log.

    Args:
        table: The opened input.
        id_fields: The fields of its ids.
        required_roles: Those of `EVENT_ROLES` that the job reads.
        attribute_names: Columns to add as attribute fields, if the table has them.
        positive_types: The lowercase event types of `--positive`.
    """
    fields = dict(id_fields)
    unread: dict[str, str] = {}
    for role in EVENT_ROLES:
        free_columns = [name for name in table.get_free_columns(fields) if name not in unread.values()]
        name = table.roles.find(role, free_columns)
        if role in required_roles and not table.options.columns[role]:
            if role == "type":
                name = _resolve_type_column(table, name, free_columns, positive_types)
            elif role == "relevance":
                name = name or _find_target_column(table, free_columns)
        if not name:
            continue
        if role in required_roles:
            fields[role] = _build_field(table, role, name)
        elif role == "rating" and (table.layout.sample[name].dtype == pl.Boolean or table.find_numeric_columns([name])):
            fields[role] = table.build_number_field(role, name).ignore_invalid()
        else:
            unread[role] = name
    fields |= table.build_attribute_fields(attribute_names)
    return Table(table.name, table.raw, ReadPlan(table.raw.label, table.layout, fields), unread)


def select_events_since(events: Table, since: datetime | None) -> Table:
    """Return the events from `since` on. A file is skipped only if its statistics or its partition time allow it."""
    if not since or not events.has_role("time") or events.raw.spark_frame is not None:
        return events
    raw = events.raw
    time_field = events.reading.fields["time"]
    reading = replace(events.reading, since=since)
    if events.loaded is not None:
        return replace(events, reading=reading, loaded=reading.filter_since(events.loaded))
    if set(time_field.columns) <= set(raw.partition_keys):
        timestamps = [_parse_partition_time(events, file) for file in raw.files]
        # The latest of the earlier files is kept, to show that the event log has a history.
        start = max((timestamp for timestamp in timestamps if timestamp and timestamp < since), default=since)
        parts = [
            part for part, timestamp in zip(raw.parts, timestamps, strict=True) if not timestamp or timestamp >= start
        ]
        raw = replace(raw, parts=parts)
    elif raw.format in ("parquet", "delta", "iceberg") and time_field.source in raw.sample:
        name = time_field.source
        predicate = build_skip_predicate(select_column(name), raw.sample[name].dtype, since, time_field.time_format)
        reading = replace(reading, skip_predicate=predicate)
    return replace(events, raw=raw, reading=reading)


def _build_field(table: UnmappedTable, role: str, name: str) -> Field:
    if role == "time":
        return build_time_field(table, name)
    return Field((name,), cast_to_string) if role == "type" else table.build_number_field(role, name)


def _parse_partition_time(events: Table, file: File) -> datetime | None:
    time_field = events.reading.fields["time"]
    row = pl.DataFrame([pl.Series(key, [file.partitions.get(key)], pl.String) for key in time_field.columns])
    timestamp = row.select(time_field.build_expression(events.reading.build_reject)).item()
    return timestamp.replace(tzinfo=UTC) if timestamp else None


def _read_distinct_values(table: UnmappedTable, name: str) -> list[str]:
    """Return the distinct values of a column, up to a limit for each file."""
    distinct = pl.first().cast(pl.String).drop_nulls().unique().head(10 * _MAX_EVENT_TYPE_COUNT)
    return normalize_text(pl.concat(values for _, values in table.build_query(name)(distinct))).drop_nulls().to_list()


def _resolve_type_column(
    table: UnmappedTable, named_column: str | None, free_columns: list[str], positive_types: Collection[str]
) -> str | None:
    """Return the column of event types. `named_column` has a conventional name, but values take precedence."""
    candidates = [name for name in free_columns if name != named_column and _may_hold_event_types(table, name)]
    is_generic = named_column and normalize_column_name(named_column) in get_name_tiers("type")[-1]
    if named_column and (candidates or is_generic):
        values = _read_distinct_values(table, named_column)
        if any(value.lower().removesuffix(".0") in positive_types for value in values):
            return named_column
        if is_generic and not any(map(is_event_type, values)) and not _has_both_reactions(values):
            # It is a category, such as Movie and TV Show.
            named_column = None
        elif any(map(shows_no_interest, values)):
            return named_column
    values_by_name = {name: _read_distinct_values(table, name) for name in candidates}
    matches = [
        name for name, values in values_by_name.items() if _has_both_reactions(list(filter(is_event_type, values)))
    ]
    if len(matches) > 1:
        raise DataError(
            f"{table.raw.label} has {len(matches)} columns with event types: {format_values(matches)}. "
            f"Choose one, as in `--column type={matches[0]}`."
        )
    return matches[0] if matches else named_column


def _has_both_reactions(values: list[str]) -> bool:
    return any(map(shows_interest, values)) and any(map(shows_no_interest, values))


def _may_hold_event_types(table: UnmappedTable, name: str) -> bool:
    """Return whether the sample has few distinct strings, including an event type, or has no value at all."""
    sample = table.layout.sample[name]
    if not is_text(sample.dtype):
        return False
    values = sample.cast(pl.String).drop_nulls().unique()
    if values.is_empty():
        if table.raw.is_parsed_from_text:
            return not name.startswith("Unnamed: ")
        # Columnar files are only probed for the values of a column that starts empty, so that they can be skipped.
        values = read_spread_sample(table.raw, table.layout, [name])[name].cast(pl.String).drop_nulls().unique()
    return len(values) <= _MAX_EVENT_TYPE_COUNT and any(map(is_event_type, values))


def _find_target_column(table: UnmappedTable, free_columns: list[str]) -> str | None:
    """Return the column `y` if it holds only small integers or booleans, and is not a coordinate beside `x`."""
    names = {name.lower(): name for name in free_columns}
    if "y" not in names or "x" in names or table.layout.sample[names["y"]].dtype in (pl.Duration, pl.Binary):
        return None
    values = pl.Series(_read_distinct_values(table, names["y"]), dtype=pl.String)
    return names["y"] if len(values) and values.str.contains(_SMALL_LABEL).all() else None
