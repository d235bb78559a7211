"""Resolution of each name in the `by` option to its source column and its segments."""

from dataclasses import replace
from functools import partial
from typing import cast

import polars as pl

from recoeval.diagnostics import Diagnostic
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.segments import (
    BUILT_IN_BREAKDOWNS,
    Breakdown,
    BreakdownSource,
    build_segment_labels,
    explode_values,
)
from recoeval.engine.survey import count_values
from recoeval.errors import UsageError, build_unknown_name_error
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.tables import Table
from recoeval.pipeline.session import Session

_LABEL_SEPARATORS = "|;,"
# The share of a breakdown's segment names that must contain a separator for the `joined_labels` diagnostic.
_MIN_JOINED_SHARE = 0.25


def _group_tables_by_source(dataset: Dataset) -> dict[str, list[Table]]:
    return {
        "users": [dataset.users] if dataset.users else [],
        "items": [dataset.items] if dataset.items else [],
        "events": [dataset.events] if dataset.events else [],
        # An item-to-item list answers many requests, so its columns describe none of them.
        "recs": [] if dataset.is_item_to_item else dataset.recommendations,
    }


def _resolve_source(name: str, dataset: Dataset) -> tuple[str, str]:
    """Return the source and the column of `name`, which is `COLUMN`, `SOURCE.COLUMN` or a built-in breakdown.

    The column of a built-in breakdown is the empty string.
    """
    tables_by_source = _group_tables_by_source(dataset)
    qualifier, _, column = name.partition(".")
    if qualifier not in tables_by_source:
        qualifier = ""
        column = name
    sources = [
        source
        for source, tables in tables_by_source.items()
        if qualifier in ("", source) and any(table.find_attribute_field(column) for table in tables)
    ]
    attribute_sources = [source for source in sources if source in ("users", "items")]
    qualified_options = " or ".join(f"`--by {source}.{column}`" for source in attribute_sources)

    if not qualifier and name.lower() in BUILT_IN_BREAKDOWNS:
        if attribute_sources:
            raise UsageError(
                f"`--by {name}` is both a built-in breakdown and a column. For the column, pass {qualified_options}. "
                "For the built-in breakdown, rename the column."
            )
        return name.lower(), ""
    if len(attribute_sources) > 1:
        raise UsageError(f"`--by {name}` is both a column of `--users` and of `--items`. Pass {qualified_options}.")
    if attribute_sources:
        return attribute_sources[0], column
    if not sources:
        all_tables = [table for tables in tables_by_source.values() for table in tables]
        column_names = [column_name for table in all_tables for column_name in table.reading.layout.visible]
        raise build_unknown_name_error(
            "breakdown for `--by`", name, dict.fromkeys([*BUILT_IN_BREAKDOWNS, *column_names])
        )
    if sources == ["events", "recs"] and not dataset.per_request:
        raise UsageError(
            f"`--by {name}` is a column of both the events and the recommendations. Pass `--by events.{column}` to "
            f"segment the positives, or `--by recs.{column}` to segment the lists."
        )
    # With per-request lists, a column of both tables, such as the page, is an attribute of the request.
    return sources[-1], column


def _resolve_breakdown(name: str, session: Session) -> Breakdown:
    source, column = _resolve_source(name, session.dataset)
    if source == "anchor_popularity" and not session.dataset.is_item_to_item:
        raise UsageError("`--by anchor_popularity` needs item-to-item lists. For other lists, use `--by popularity`.")
    if not column:
        return Breakdown(source, cast(BreakdownSource, source))
    tables = [table for table in _group_tables_by_source(session.dataset)[source] if table.find_attribute_field(column)]
    field = str(tables[0].find_attribute_field(column))
    separator = session.settings.reading.files.label_separator

    if source == "items":
        assert session.items is not None
        item_values = explode_values(session.items.select("item", value=field))
        labels = build_segment_labels(name, item_values.group_by("value").len("rows"), separator)
        breakdown = Breakdown(name, "items", field, labels)
        return replace(breakdown, item_segments=breakdown.assign_segments(item_values))

    shard_counts = [
        explode_values(value_counts)
        for table in tables
        for value_counts in session.runner.map_streaming(partial(count_values, table.key, field), f"Reading {column}")
    ]
    labels = build_segment_labels(name, sum_counts(shard_counts, "rows"), separator)
    return Breakdown(name, cast(BreakdownSource, source), field, labels)


def resolve_breakdowns(session: Session) -> list[Breakdown]:
    """Return the breakdowns that `by` and the guardrails name.

    Raises:
        UsageError: If a name is unknown or ambiguous, or a guardrail names a segment that does not exist.
    """
    breakdowns = [_resolve_breakdown(name, session) for name in session.settings.breakdowns]
    segments_by_name = {breakdown.name.lower(): breakdown.segments for breakdown in breakdowns}
    for guardrail in session.settings.verdict.guardrail:
        segments = segments_by_name.get(guardrail.by.lower())
        if segments and guardrail.segment.lower() not in map(str.lower, segments):
            raise build_unknown_name_error(f"segment of {guardrail.by} in `--guardrail`", guardrail.segment, segments)
    return breakdowns


def diagnose_joined_labels(breakdowns: list[Breakdown]) -> list[Diagnostic]:
    """Report the breakdowns in which many segment names are delimited combinations, such as "Action|Comedy"."""
    diagnostics = []
    for breakdown in breakdowns:
        names = pl.Series(breakdown.segments)
        for separator in _LABEL_SEPARATORS:
            joined_names = names.filter(names.str.contains(separator, literal=True))
            components = joined_names.str.split(separator).explode().str.strip_chars()
            has_shared_component = (components.is_duplicated() | components.is_in(names.implode())).any()
            if has_shared_component and len(joined_names) >= _MIN_JOINED_SHARE * len(names):
                message = (
                    f"Segments such as {joined_names[0]} seem to hold several values. Split them with "
                    f"--label-separator '{separator}'."
                )
                diagnostics.append(Diagnostic("joined_labels", breakdown.name, len(joined_names), message))
    return diagnostics
