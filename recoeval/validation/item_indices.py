"""Detects recommendations that hold the column indices of a model's matrix in place of item ids."""

from functools import partial

import numpy as np
import polars as pl

from recoeval.compiled import Int64Array
from recoeval.diagnostics import Diagnostic
from recoeval.engine.runners.base import Runner
from recoeval.engine.shard import ModelTable
from recoeval.engine.survey import find_distinct_items
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.tables import Table

INDEX_CODE = "item_indices"
INDEX_MESSAGE = (
    "Many recommended item ids are not in the events, and look like column indices of a matrix. Map them to item ids "
    "with recoeval.from_indices, or pass the real item_ids to from_embeddings or from_scores."
)
_MIN_UNKNOWN_COUNT = 10
_MIN_SHARE = 0.25
_LEADING_ITEM_COUNT = 2_000
_LEADING_EVENT_COUNT = 100_000


def count_index_like_ids(recommended_ids: Int64Array, known_ids: Int64Array) -> int:
    """Return the number of distinct `recommended_ids` that are unknown if they look like indices, and otherwise 0.

    Indices fill a range from 0. So many of them are no item's id, and many of the `known_ids`, which are sorted and
    distinct, lie above that range.
    """
    if not _exceeds_range(recommended_ids, known_ids) or 2 * recommended_ids.min() > recommended_ids.max():
        return 0
    distinct_ids = np.unique(recommended_ids[recommended_ids >= 0])
    unknown_count = int(np.count_nonzero(~np.isin(distinct_ids, known_ids)))
    return unknown_count if unknown_count >= max(_MIN_UNKNOWN_COUNT, _MIN_SHARE * len(distinct_ids)) else 0


def may_be_indices(recommended_ids: pl.Series, event_ids: pl.Series) -> bool:
    """Return whether canonical `recommended_ids`, none of which is in `event_ids`, may be indices."""
    integer_ids = _to_integers(recommended_ids)
    if recommended_ids.is_empty() or len(integer_ids) < len(recommended_ids):
        return False
    known_ids = _to_integers(event_ids)
    return bool(integer_ids[0] == 0 or not len(known_ids) or _exceeds_range(integer_ids, known_ids))


def diagnose_item_indices(dataset: Dataset, runner: Runner, model: ModelTable) -> Diagnostic:
    """Test a model's leading item ids. The events are read only if their own leading ids suggest indices."""
    assert dataset.events is not None
    recommended_ids = _to_integers(_read_leading_items(dataset, model))
    unknown_count = 0
    if _suggests_indices(recommended_ids, dataset.events):
        known_items = [
            items
            for events in filter(None, [dataset.events, dataset.train])
            for items in runner.map_streaming(partial(find_distinct_items, ModelTable("", events.key)), "Comparing ids")
        ]
        unknown_count = count_index_like_ids(recommended_ids, _to_integers(pl.concat(known_items)["item"]))
    return Diagnostic(INDEX_CODE, model.name, unknown_count, INDEX_MESSAGE)


def _read_leading_items(dataset: Dataset, model: ModelTable) -> pl.Series:
    """Return the first raw item ids of `model`, or all if it scores items in memory."""
    table = dataset.get_id_table(model, "item")
    if table.key != model.table_key:
        return table.frame.collect()["item"]
    if model.model_value is None:
        return table.id_samples["item"]
    return model.select_rows(table.frame).select("item").head(_LEADING_ITEM_COUNT).collect().to_series()


def _suggests_indices(recommended_ids: Int64Array, events: Table) -> bool:
    """Test against the leading events, which for most jobs spares a pass over all of them."""
    if not _exceeds_range(recommended_ids, _to_integers(events.id_samples["item"])):
        return False
    leading_ids = events.frame.select("item").head(_LEADING_EVENT_COUNT).collect().to_series()
    return count_index_like_ids(recommended_ids, _to_integers(leading_ids)) > 0


def _exceeds_range(recommended_ids: Int64Array, known_ids: Int64Array) -> bool:
    if len(recommended_ids) < _MIN_UNKNOWN_COUNT or not len(known_ids):
        return False
    above_count = len(known_ids) - np.searchsorted(known_ids, recommended_ids.max(), side="right")
    return bool(above_count >= _MIN_SHARE * len(known_ids))


def _to_integers(ids: pl.Series) -> Int64Array:
    """Return those of `ids` that are integers, sorted and distinct."""
    return ids.cast(pl.Int64, strict=False).drop_nulls().unique().sort().to_numpy()
