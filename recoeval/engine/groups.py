"""Operations on grouped arrays.

Groups are represented either by `starts`, shape `(group_count + 1,)`, where group `g` is
`values[starts[g] : starts[g + 1]]` as in a CSR matrix, or by `group_indices`, the group of each row.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recoeval.compiled import BoolArray, FloatArray, Int32Array, Int64Array, OutputArray, kernel
from recoeval.engine.key_encoder import HASH_MULTIPLIER
from recoeval.engine.threads import map_in_threads

UInt32Array = NDArray[np.uint32]
_MIN_TABLE_BITS = 10


def sizes_to_starts(sizes: Int64Array | Int32Array | BoolArray) -> Int64Array:
    """Return the starts of consecutive groups of these sizes, shape `(len(sizes) + 1,)`."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    # In place, because `cumsum` would convert other types in a temporary array.
    starts[1:] = sizes
    np.cumsum(starts, out=starts)
    return starts


@kernel
def _fill_run_starts(columns: tuple[Int64Array, ...], starts: OutputArray) -> int:
    """Write the first row of each run to `starts`, shape `(row_count + 1,)`, and return the number of runs."""
    row_count = len(starts) - 1
    starts[0] = 0
    run_count = min(1, row_count)
    for row in range(row_count - 1):
        different_bits = 0
        for column in columns:
            different_bits |= column[row] ^ column[row + 1]
        if different_bits:
            starts[np.uint64(run_count)] = row + 1
            run_count += 1
    starts[run_count] = row_count
    return run_count


def find_run_starts(*columns: Int64Array) -> Int64Array:
    """Return the starts of the runs of rows that are equal in all `columns`, shape `(run_count + 1,)`."""
    starts = np.empty(len(columns[0]) + 1, np.int64)
    # The copy releases the unused part.
    return starts[: _fill_run_starts(columns, starts) + 1].copy()


def find_long_run_starts(*columns: Int64Array) -> Int64Array | None:
    """Return the result of `find_run_starts`, or None if runs average two rows or fewer, as in a shuffled table."""
    starts = find_run_starts(*columns)
    return starts if 2 * len(starts) <= len(columns[0]) else None


class KeyRuns(NamedTuple):
    """The run-length encoded keys of consecutive rows.

    Attributes:
        starts: The first row of each run and the row count, shape `(run_count + 1,)`.
        keys: Shape `(run_count,)`. Adjacent runs may have the same key.
    """

    starts: Int64Array
    keys: Int64Array

    def merge_adjacent(self) -> KeyRuns:
        """Return the runs with adjacent ones of the same key merged."""
        if (self.keys[1:] != self.keys[:-1]).all():
            return self
        first_runs = find_run_starts(self.keys)
        return KeyRuns(self.starts[first_runs], self.keys[first_runs[:-1]])

    def slice_rows(self, offset: int, row_count: int) -> KeyRuns:
        """Return the runs of `row_count` rows from `offset` on, with adjacent runs of one key merged."""
        first_run, end_run = self.starts.searchsorted([offset + 1, offset + row_count])
        starts = self.starts[first_run - 1 : end_run + 1] - offset
        starts[0], starts[-1] = 0, row_count
        return KeyRuns(starts, self.keys[first_run - 1 : end_run]).merge_adjacent()


@kernel
def _fill_group_starts(group_indices: Int64Array, starts: OutputArray) -> None:
    """Count each group's rows in the zeroed `starts`, shape `(group_count + 1,)`, then take the prefix sum in place."""
    sizes = starts[1:]
    for group_index in group_indices:
        sizes[np.uint64(group_index)] += 1
    for group in range(len(sizes)):
        sizes[group] += starts[group]


@kernel
def _assign_destinations(group_indices: Int64Array, cursors: OutputArray, destinations: OutputArray) -> None:
    """Write each row's index in group order to `destinations`, by advancing `cursors`, a copy of the group starts."""
    for row in range(len(group_indices)):
        group = np.uint64(group_indices[row])
        destinations[row] = cursors[group]
        cursors[group] += 1


@kernel
def scatter_values(values: Int64Array | Int32Array, destinations: UInt32Array, out: OutputArray) -> None:
    """Assign `out[destinations[: len(values)]] = values`, faster than NumPy and with no copy to convert the dtype."""
    for row in range(len(values)):
        out[destinations[row]] = values[row]


def compute_group_starts(group_indices: Int64Array, group_count: int) -> Int64Array:
    """Return the starts that the groups would have after sorting, shape `(group_count + 1,)`."""
    starts = np.zeros(group_count + 1, np.int64)
    _fill_group_starts(group_indices, starts)
    return starts


def compute_sort_destinations(group_indices: Int64Array, group_count: int) -> tuple[Int64Array, UInt32Array]:
    """Return the group starts and each row's index after a stable counting sort by `group_indices`."""
    starts = compute_group_starts(group_indices, group_count)
    destinations = np.empty(len(group_indices), np.uint32)
    _assign_destinations(group_indices, starts.copy(), destinations)
    return starts, destinations


def sort_by_group(group_indices: Int64Array, group_count: int) -> tuple[Int64Array, Int64Array]:
    """Return the group starts and the stable argsort of `group_indices`, in linear time."""
    starts, destinations = compute_sort_destinations(group_indices, group_count)
    sorted_rows = np.empty(len(destinations), np.int64)
    scatter_values(np.arange(len(destinations)), destinations, sorted_rows)
    return starts, sorted_rows


def compute_histogram_median(histogram: pl.DataFrame, value_column: str, count_column: str) -> int:
    """Return the lower median of integers that are given with their counts, or 0 if there are none."""
    is_upper_half = 2 * pl.col(count_column).cum_sum() >= pl.sum(count_column)
    median = pl.col(value_column).filter(is_upper_half).first().fill_null(0)
    return int(histogram.sort(value_column).select(median).item())


def append_to_buffer(buffer: NDArray[Any], used_length: int, values: NDArray[Any]) -> NDArray[Any]:
    """Write `values` after the first `used_length` elements, and return the buffer, or a larger copy if it was full.

    The used elements are never modified, so other threads can continue to read them.
    """
    required_length = used_length + len(values)
    if required_length > len(buffer):
        used_values = buffer[:used_length]
        buffer = np.empty(used_length + required_length, buffer.dtype)
        buffer[:used_length] = used_values
    buffer[used_length:required_length] = values
    return buffer


def get_chunk_arrays(column: pl.Series) -> list[Int64Array]:
    """Return each chunk of `column` as an array, which avoids the copy that a single array would need."""
    return [chunk.to_numpy() for chunk in column.get_chunks()]


@kernel
def _fill_ranges(starts: Int64Array, ends: Int64Array, range_indices: OutputArray, values: OutputArray) -> None:
    """Write the results of `expand_ranges` to `range_indices` and `values`, one range after another."""
    offset = 0
    for range_index in range(len(starts)):
        for value in range(starts[range_index], ends[range_index]):
            range_indices[offset] = range_index
            values[offset] = value
            offset += 1


def expand_ranges(starts: Int64Array, ends: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Concatenate `range(start, end)` for each pair of bounds, and return each element's range index and its value."""
    range_indices, values = np.empty((2, int(ends.sum() - starts.sum())), np.int64)
    _fill_ranges(starts, ends, range_indices, values)
    return range_indices, values


@kernel
def number_occurrences(group_indices: Int64Array, group_count: int) -> Int64Array:
    """Return each row's 1-based position within its group, shape `(row_count,)`, with a running count per group."""
    counts = np.zeros(group_count, np.int32)
    positions = np.empty(len(group_indices), np.int64)
    for row in range(len(group_indices)):
        counts[group_indices[row]] += 1
        positions[row] = counts[group_indices[row]]
    return positions


@kernel
def _number_marked_groups(numbers: OutputArray, distinct_groups: OutputArray) -> int:
    """Replace each 1 in `numbers` by the count of earlier ones, list its index, and return the total count."""
    count = 0
    for group in range(len(numbers)):
        is_marked = numbers[group]
        numbers[group] = count
        # Written unconditionally, and kept only if it is marked, which avoids a branch.
        distinct_groups[count] = group
        count += is_marked
    return count


def number_distinct_groups(group_indices: Int64Array, group_count: int) -> tuple[Int64Array, Int64Array]:
    """Return the result of `np.unique(group_indices, return_inverse=True)`, in linear time."""
    numbers = np.zeros(group_count, np.int32)
    numbers[group_indices] = 1
    distinct_groups = np.empty(len(group_indices) + 1, np.int64)
    distinct_count = _number_marked_groups(numbers, distinct_groups)
    return distinct_groups[:distinct_count], numbers[group_indices].astype(np.int64)


@kernel
def _count_selected_values(values: Int64Array, is_selected: BoolArray, counts: OutputArray) -> None:
    for row in range(len(values)):
        counts[np.uint64(values[row])] += is_selected[row]


def count_selected_values(values: Int64Array, is_selected: BoolArray) -> Int64Array:
    """Return `np.bincount(values[is_selected])`, padded to the maximum of all `values`, without copying them."""
    counts = np.zeros(values.max(initial=0) + 1, np.int64)
    _count_selected_values(values, is_selected, counts)
    return counts


@kernel
def sum_by_group(group_indices: Int64Array, group_count: int, values: FloatArray) -> FloatArray:
    """Return each group's sum of `values`, shape `(group_count,)`. Unlike `np.bincount`, it makes one pass."""
    sums = np.zeros(group_count)
    for row in range(len(group_indices)):
        sums[np.uint64(group_indices[row])] += values[row]
    return sums


@kernel
def _accumulate_up_to_position(
    group_indices: Int64Array, values: FloatArray, positions: Int64Array, k: int, sums: OutputArray
) -> None:
    """Add each value whose position is at most `k` to its group's element of `sums`, shape `(group_count,)`."""
    for row in range(len(group_indices)):
        sums[group_indices[row]] += values[row] if positions[row] <= k else 0.0


def sum_up_to_position(
    group_indices: Int64Array, group_count: int, values: FloatArray, positions: Int64Array, k: int
) -> FloatArray:
    """Return each group's sum of the `values` whose `positions` are at most `k`, shape `(group_count,)`."""
    sums = np.zeros(group_count)
    _accumulate_up_to_position(group_indices, values, positions, k, sums)
    return sums


@kernel
def _deduplicate_groups(starts: OutputArray, items: OutputArray, table: OutputArray, pair_indices: OutputArray) -> int:
    """Remove the duplicate items of each group in place, and return the number of remaining (group, item) pairs.

    A hash table with linear probing maps an item to its pair index. It is never cleared: entries of earlier groups
    are below the current group's first pair index, and so count as empty.

    Args:
        starts: Shape `(group_count + 1,)`. Updated to the compacted groups.
        items: Shape `(row_count,)`. The distinct items are moved to the front.
        table: Filled with -1. At least `2**_MIN_TABLE_BITS` cells, and four for each row of the largest group.
        pair_indices: Receives each row's pair index, shape `(row_count,)`. Empty if not needed.
    """
    pair_count = 0
    start = 0
    for group in range(len(starts) - 1):
        first_pair = pair_count
        end = starts[group + 1]
        table_bits = _MIN_TABLE_BITS
        while 1 << table_bits < 2 * (end - start):
            table_bits += 1
        mask = (1 << table_bits) - 1
        for row in range(start, end):
            item = items[row]
            cell = (item * HASH_MULTIPLIER >> 64 - table_bits) & mask
            while table[cell] >= first_pair and items[table[cell]] != item:
                cell = (cell + 1) & mask
            if table[cell] < first_pair:
                table[cell] = pair_count
                items[pair_count] = item
                pair_count += 1
            if len(pair_indices):
                pair_indices[row] = table[cell]
        starts[group + 1] = pair_count
        start = end
    return pair_count


class Pairs(NamedTuple):
    """Distinct (group, item) pairs, sorted by group. A pair index is an index into `items`."""

    # Shape `(group_count + 1,)`.
    starts: Int64Array
    # Item keys, shape `(pair_count,)`.
    items: Int64Array

    def compute_group_indices(self) -> Int64Array:
        """Return the group index of each pair, shape `(pair_count,)`."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def build_distinct_pairs(
    group_indices: Int64Array, item_chunks: Sequence[Int64Array], group_count: int, *, numbered: bool
) -> tuple[Pairs, Int64Array]:
    """Return the distinct (group, item) pairs of a table of events, and the pair index of each event.

    Args:
        group_indices: The group of each event, shape `(event_count,)`.
        item_chunks: The item key of each event, in chunks of total length `event_count`.
        group_count: The number of groups, including empty ones.
        numbered: Whether to compute the events' pair indices. If false, that array is empty.
    """
    starts, destinations = compute_sort_destinations(group_indices, group_count)
    sorted_items = np.empty(len(group_indices), np.int64)
    chunk_starts = list(accumulate(map(len, item_chunks), initial=0))

    def scatter_chunk(chunk_index: int) -> None:
        scatter_values(item_chunks[chunk_index], destinations[chunk_starts[chunk_index] :], sorted_items)

    map_in_threads(scatter_chunk, range(len(item_chunks)))
    max_group_size = int(np.diff(starts).max(initial=0))
    table = np.full(max(1 << _MIN_TABLE_BITS, 4 * max_group_size), -1)
    pair_indices = np.empty(len(group_indices) if numbered else 0, np.int64)
    pair_count = _deduplicate_groups(starts, sorted_items, table, pair_indices)
    return Pairs(starts, sorted_items[:pair_count]), pair_indices[destinations] if numbered else pair_indices
