"""Estimates how many shards a job needs to stay within the memory limit, at best and at worst."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recoeval.errors import UsageError
from recoeval.inputs.formats.part import Part
from recoeval.inputs.layouts.long import LONG
from recoeval.inputs.sources import RawTable
from recoeval.inputs.tables import Table
from recoeval.storage.read_errors import wrap_read_errors

# The interpreter, its libraries and the buffers of the readers.
_BASE_BYTES = 400 * 2**20
_MIN_LIMIT_BYTES = 500 * 2**20
# The share of the machine's or container's memory that is the default limit.
_DEFAULT_LIMIT_SHARE = 0.7
_MAX_COUNTED_FILES = 50
# Peaks measured on shuffled recommendations, whose rows are all buffered, and on events that are all in the window.
_BYTES_PER_BUFFERED_ROW = 50
_BYTES_PER_EVENT = 130
# In an item-to-item job each event is also a query, with its terms and metric values.
_BYTES_PER_ANCHOR = 400
_BYTES_PER_VALUE = 16
# What is retained for each recommended row: a few matches and counts, and an item code if metrics read the slots.
_BYTES_PER_SCANNED_ROW = 3
_BYTES_PER_SLOT = 8
_ASSUMED_EVENTS_PER_USER = 20
# The least that a buffered row takes: a key and an item of 32 bits each, and a rank of 8.
_MIN_BYTES_PER_BUFFERED_ROW = 9
# Scoring holds several values for each query, model and cutoff.
_BYTES_PER_QUERY = 300
# The scan indexes the pairs of a shard with 31 bits.
_MAX_EVENTS_PER_SHARD = 2**30


class Footprint(NamedTuple):
    """What a job retains in memory besides its working set."""

    values_per_user: int = 0
    keeps_slots: bool = False
    has_anchors: bool = False


class MemoryEstimate(NamedTuple):
    """The result of `estimate_memory`.

    Attributes:
        limit_bytes: The memory limit.
        shard_count: The number of shards that stay within it in the worst case.
        min_shard_count: The least number that may stay within it, which a `MemoryGuard` must then verify.
        query_bytes: The memory that scoring takes for each query.
    """

    limit_bytes: int
    shard_count: int
    min_shard_count: int
    query_bytes: float


def estimate_memory(tables: list[Table], memory_limit: int | None, footprint: Footprint) -> MemoryEstimate:
    """Estimate a job on `tables` from their row counts. The default limit is a share of the machine's memory.

    In the worst case every event is in the window, and the recommendations are shuffled. Few jobs come near that.
    """
    limit = memory_limit or _compute_default_limit()
    if limit < _MIN_LIMIT_BYTES:
        raise UsageError(
            f"`--memory-limit` must be at least {_MIN_LIMIT_BYTES // 2**20}MB, as the libraries alone take over half "
            "of that."
        )
    value_bytes = _BYTES_PER_VALUE * footprint.values_per_user
    retained_bytes = unguarded_bytes = 0.0
    # Models are scanned one at a time, so only one has its rows buffered.
    buffered_row_count = shuffled_row_count = event_count = 0
    for table in tables:
        row_count = estimate_row_count(table)
        if table.is_recommendations:
            row_bytes: float = _BYTES_PER_SCANNED_ROW + _BYTES_PER_SLOT * footprint.keeps_slots
            buffered_row_count = max(buffered_row_count, row_count)
            shuffled_row_count = max(shuffled_row_count, 0 if _is_grouped_by_list(table) else row_count)
        else:
            event_count += row_count
            row_bytes = _BYTES_PER_EVENT + _estimate_text_id_bytes(table) + _BYTES_PER_ANCHOR * footprint.has_anchors
            row_bytes += value_bytes / _ASSUMED_EVENTS_PER_USER
        retained_bytes += row_count * row_bytes
        # A guard cannot interrupt Polars while it collects a table, or joins the training table to the events.
        if is_collected_by_local_runner(table):
            unguarded_bytes += row_count * (_BYTES_PER_BUFFERED_ROW + _estimate_text_id_bytes(table))
        if table.key == "train":
            unguarded_bytes += row_count * row_bytes

    available_bytes = limit - _BASE_BYTES
    min_bytes = unguarded_bytes + shuffled_row_count * _MIN_BYTES_PER_BUFFERED_ROW
    max_bytes = retained_bytes + buffered_row_count * _BYTES_PER_BUFFERED_ROW
    min_shard_count = max(1, math.ceil(min_bytes / available_bytes), math.ceil(event_count / _MAX_EVENTS_PER_SHARD))
    shard_count = max(min_shard_count, math.ceil(max_bytes / available_bytes))
    return MemoryEstimate(limit, shard_count, min_shard_count, _BYTES_PER_QUERY + value_bytes)


def compute_buffer_bytes(limit_bytes: int) -> int:
    """Return the memory for the rows that are being read or partitioned."""
    return (limit_bytes - _BASE_BYTES) // 6


def is_collected_by_local_runner(table: Table) -> bool:
    """Return whether a job in memory holds all rows of `table`, to parse once the text that it reads repeatedly."""
    is_read_again = not table.is_recommendations or any(map(table.has_role, ("model", "time", "anchor")))
    return is_read_again and table.raw.is_parsed_from_text and table.loaded is None


def estimate_row_count(table: Table) -> int:
    """Estimate the number of long rows without parsing the table."""
    raw = table.raw
    if raw.is_parsed_from_text:
        stored_column_count = raw.sample.width - len(raw.partition_keys)
        cells_per_row = max(1, stored_column_count) if table.reading.layout.name == LONG else 1
        return raw.text_cell_count // cells_per_row
    with wrap_read_errors(table.label):
        return int(_estimate_stored_rows(raw) * table.long_rows_each)


def _compute_default_limit() -> int:
    import psutil

    available_bytes = min([psutil.virtual_memory().total, *_read_cgroup_limits()])
    return max(_MIN_LIMIT_BYTES, int(_DEFAULT_LIMIT_SHARE * available_bytes))


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control groups and their ancestors, for cgroup v1 and v2."""
    root = Path("/sys/fs/cgroup")
    groups = [root, root / "memory"]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = root / controller / path.lstrip("/")
            groups += [group, *(parent for parent in group.parents if parent.is_relative_to(root))]
    limits = []
    for group in groups:
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return limits


def _count_rows(part: Part) -> int:
    try:
        return int(part.frame.select(pl.len()).collect().item())
    except pl.exceptions.PolarsError:
        # Polars counts in 32 bits. Any other failure is raised again here.
        return sum(batch.height for batch in part.frame.select(pl.first()).collect_batches())


def _estimate_stored_rows(raw: RawTable) -> int:
    """Count the rows of a sample of files of every size, and extrapolate by bytes."""
    sizes = {file.path: file.size for file in raw.files}

    def get_size(part: Part) -> int:
        return sizes.get(part.location, 1)

    sampled_parts = sorted(raw.parts, key=get_size, reverse=True)[:: math.ceil(len(raw.parts) / _MAX_COUNTED_FILES)]
    return sum(map(_count_rows, sampled_parts)) * sum(map(get_size, raw.parts)) // sum(map(get_size, sampled_parts))


def _is_grouped_by_list(table: Table) -> bool:
    """Return whether the rows of each list are adjacent in the sample."""
    keys = table.id_samples.get("request", table.id_samples.get("user", pl.Series()))
    run_count = len(keys.rle())
    return 2 * run_count <= len(keys) and run_count <= 1.1 * keys.n_unique()


def _estimate_text_id_bytes(table: Table) -> float:
    samples = [ids for ids in table.id_samples.values() if ids.dtype == pl.String and len(ids)]
    return sum(2 * (8 + float(ids.str.len_bytes().sum()) / len(ids)) for ids in samples)
