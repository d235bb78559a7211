"""Reads the columns that are constant within a list, once for each run of its rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.groups import KeyRuns, find_run_starts, sizes_to_starts
from recoeval.engine.id_encoder import NO_KEY, combine_keys
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.threads import map_in_threads

NO_TIMESTAMP = np.iinfo(np.int64).max
# Returns which lists must be queries. It receives their keys by role and, if the table has them, their timestamps as
# `time`, with `NO_TIMESTAMP` for a missing one. All shapes are equal, and a scalar result applies to all lists.
type ListSelector = Callable[[Mapping[str, Int64Array]], BoolArray | bool]


class ListRuns(NamedTuple):
    """The runs of one model's rows that are equal in their ids, timestamp and attributes.

    Attributes:
        keys: Each run's list key, or `NO_KEY`, shape `(run_count,)`.
        values: Each run's attributes and `time`, as far as the table has them.
        selected_ids: The keys of the user and the key roles, for the runs that were selected.
        key_runs: The list key of every row, so that the scan need not decode it again. None if most runs are single
            rows, as in a shuffled table, or if the scan may read the rows in another order.
    """

    keys: Int64Array
    values: pl.DataFrame
    selected_ids: pl.DataFrame
    key_runs: KeyRuns | None


class _BatchRuns(NamedTuple):
    """One batch's part of `ListRuns`, with the size of each run."""

    keys: Int64Array
    values: pl.DataFrame
    selected_ids: pl.DataFrame
    sizes: Int64Array


def read_list_runs(
    shard: Shard, model: ModelTable, key_roles: Sequence[str], attribute_fields: Sequence[str], select: ListSelector
) -> ListRuns:
    """Read the first row of each run of `model`. A run that lacks an id is never selected.

    Args:
        shard: The shard to read.
        model: The recommendations.
        key_roles: The roles that form the list key.
        attribute_fields: Further columns to read, if the table has them.
        select: Selects the runs whose ids are kept.
    """
    table_key = model.table_key
    table = shard.scan_raw(model)
    schema = table.collect_schema()
    id_roles = [role for role in dict.fromkeys(["user", *key_roles]) if role in schema]
    roles = [role for role in dict.fromkeys([*id_roles, "time"]) if role in schema]
    fields = [name for name in attribute_fields if name in schema]
    selection = table.select(*shard.build_key_columns(table_key, roles), pl.selectors.by_name(fields))

    def encode_batch(batch: pl.DataFrame) -> _BatchRuns:
        attributes = [batch.get_column(name) for name in fields]
        raw_keys = [shard.get_raw_keys(batch, role) for role in roles]
        starts = find_run_starts(*raw_keys, *(column.hash().to_numpy().view(np.int64) for column in attributes))
        role_keys = {role: shard.encode_role(table_key, batch, role, starts[:-1]) for role in roles}
        keys = combine_keys([role_keys[role] for role in key_roles])
        has_ids = np.logical_and.reduce([role_keys[role] != NO_KEY for role in id_roles])
        values = [column.gather(starts[:-1]) for column in attributes]
        if "time" in roles:
            role_keys["time"] = np.where(role_keys["time"] == NO_KEY, NO_TIMESTAMP, role_keys["time"])
            values.append(pl.Series("time", role_keys["time"]))
        selected_runs = np.flatnonzero(has_ids & select(role_keys))
        selected_ids = pl.DataFrame({role: role_keys[role][selected_runs] for role in id_roles})
        return _BatchRuns(keys, pl.DataFrame(values), selected_ids, np.diff(starts))

    guard = shard.memory_guard
    # The sizes and keys of the runs are concatenated, which copies them.
    guarded_encode = guard.guard_results(
        encode_batch, lambda runs: guard.estimate_event_bytes(runs.selected_ids) + 2 * runs.keys.nbytes
    )
    batches = map_in_threads(guarded_encode, selection.collect_batches()) or [encode_batch(selection.clear().collect())]
    keys, values, selected_ids, sizes = zip(*batches, strict=True)
    is_grouped = 2 * sum(map(len, sizes)) < sum(batch_sizes.sum() for batch_sizes in sizes)
    all_keys = np.concatenate(keys)
    key_runs = (
        KeyRuns(sizes_to_starts(np.concatenate(sizes)), all_keys) if is_grouped and model.has_stable_order else None
    )
    return ListRuns(all_keys, pl.concat(values), pl.concat(selected_ids), key_runs)
