"""Detects recommendations whose ids cannot match the events: ids of another namespace, or unsplit lists."""

from functools import partial

import polars as pl

from recoeval.engine.compound_ids import find_absent_delimiters, find_compound_ids
from recoeval.engine.runners.base import Runner
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.survey import find_distinct_items
from recoeval.errors import DataError, format_count, format_values
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.layouts.long import PACKED
from recoeval.validation.item_indices import may_be_indices

_EXAMPLE_COUNT = 3


def validate_no_compound_ids(dataset: Dataset, runner: Runner, model: ModelTable) -> None:
    """Raise `DataError` if item ids of the model or of the events consist of other item ids."""
    table, events = dataset.get_id_table(model, "item"), dataset.events
    assert events is not None
    model_ids, event_ids = _collect_ids(dataset, runner, model, "item")
    # A character in an id that both tables have is not a delimiter.
    delimiters = find_absent_delimiters(model_ids.filter(model_ids.is_in(event_ids.implode())))
    known_ids = pl.concat([model_ids, event_ids])
    for suspect, ids, other in ((table, model_ids, events), (events, event_ids, table)):
        compound_ids = find_compound_ids(ids, known_ids, delimiters)
        if compound_ids.is_empty():
            continue
        alternative = "pass `--allow-compound-ids`"
        if other.reading.layout.name == PACKED:
            # The flag would not undo the splitting of the other table's cells.
            alternative = f"{other.label} may have had it split, since its cells were read as lists"
        raise DataError(
            f"{suspect.label}: {suspect.get_source_column('item')!r} has {format_count(len(compound_ids), 'value')} "
            f"made of other items, such as {compound_ids[0]!r:.80}, which would be scored as one item. Write one item "
            "per cell of item_id, or all lists as JSON arrays, in the events and the recommendations. If it is one "
            f"item's id, {alternative}."
        )


def validate_shared_ids(dataset: Dataset, runner: Runner, model: ModelTable) -> None:
    """Raise `DataError` if the model shares no request, no user, no anchor or no item with the events."""
    events = dataset.events
    assert events is not None
    for role in ("request", "user", "anchor", "item"):
        table = dataset.get_id_table(model, role)
        if not table.has_role(role) or not events.has_role(_get_event_role(role)):
            continue
        model_ids, event_ids = _collect_ids(dataset, runner, model, role)
        if model_ids.is_in(event_ids.implode()).any():
            continue
        event_column = events.get_source_column(_get_event_role(role))
        alternative = f"check `--column {role}=NAME`"
        if role == "request":
            alternative = "ignore the event log's with `--column events.request=none`"
        if may_be_indices(model_ids, event_ids):
            alternative += " (indices into a matrix need recoeval.from_indices)"
        raise DataError(
            f"{table.label} shares no {role} with {events.label}. Its {table.get_source_column(role)!r} has "
            f"{format_values(model_ids.head(_EXAMPLE_COUNT)) or 'no values'}; the event log's "
            f"{event_column!r} has {format_values(event_ids.head(_EXAMPLE_COUNT))}. Use the same "
            f"ids in both, {alternative}, or score it anyway with `--allow-no-overlap`."
        )


def _get_event_role(role: str) -> str:
    return "item" if role == "anchor" else role


def _collect_ids(dataset: Dataset, runner: Runner, model: ModelTable, role: str) -> tuple[pl.Series, pl.Series]:
    """Return the sorted ids of the model and of the events: all items, or a sufficient sample of other roles."""
    table = dataset.get_id_table(model, role)
    if table.key != model.table_key:
        # The table is not partitioned, so only the events are read from the shards.
        event_items = pl.concat(
            runner.map_streaming(partial(find_distinct_items, ModelTable("", "events")), "Comparing ids")
        )
        model_items = runner.id_rules.canonicalize_frame(table.key, table.frame).collect()
        return model_items[role].sort(), event_items[role].unique().sort()
    model_ids, event_ids = zip(*runner.map(partial(_read_shard_ids, model, role), "Comparing ids"), strict=True)
    return pl.concat(model_ids).unique().sort(), pl.concat(event_ids).unique().sort()


def _read_shard_ids(model: ModelTable, role: str, shard: Shard) -> tuple[pl.Series, pl.Series]:
    event_role = _get_event_role(role)
    model_ids = shard.scan_canonical(model).select(pl.col(role).drop_nulls().unique()).collect().to_series()
    event_ids = shard.scan_canonical("events").select(pl.col(event_role).drop_nulls().unique()).collect().to_series()
    if event_role == "item":
        return model_ids, event_ids
    # A user or a request is in one shard only, so one shared id and a few examples are all that need to leave it.
    shared_id = model_ids.filter(model_ids.is_in(event_ids.implode())).head(1)
    return (
        pl.concat([shared_id, model_ids.sort().head(_EXAMPLE_COUNT)]),
        pl.concat([shared_id, event_ids.sort().head(_EXAMPLE_COUNT)]),
    )
