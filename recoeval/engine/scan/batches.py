"""Recommendation rows as batches of integer columns, and the hash partitioning of rows whose lists are incomplete."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recoeval.compiled import Int32Array, Int64Array, OutputArray, kernel, prefetch_range
from recoeval.engine.groups import (
    UInt32Array,
    compute_sort_destinations,
    expand_ranges,
    scatter_values,
    sizes_to_starts,
)
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.scan.ordering import MISSING, OrderArray
from recoeval.engine.scan.row_storage import RowStorage

EMPTY_INT64 = np.zeros(0, np.int64)
_BUCKET_BITS = 8
_BUCKET_COUNT = 1 << _BUCKET_BITS
# This must differ from `HASH_MULTIPLIER`, or one bucket's keys would collide in a small part of a `KeyEncoder`.
_BUCKET_HASH_MULTIPLIER = np.int64(-4658895280553007687)
# This many rows can be grouped within the CPU cache.
_ROWS_PER_BUCKET_RANGE = 100_000
_SPAN_PREFETCH_DISTANCE = 2
# Smaller batches are concatenated before they are partitioned.
_MIN_ROWS_TO_PARTITION = 2_000


class Batch(NamedTuple):
    """Columns of shape `(row_count,)`. An absent column is empty."""

    # List keys.
    keys: Int64Array
    items: Int64Array
    # Sort keys of the rank, or of the score if there is no rank.
    order: OrderArray = EMPTY_INT64
    # Sort keys of the score, if there is also a rank.
    score: Int64Array = EMPTY_INT64
    # The hash of each column that may distinguish several lists of one user.
    discriminators: tuple[Int64Array, ...] = ()

    @classmethod
    def from_columns(cls, columns: Sequence[Int64Array]) -> Batch:
        """Build a batch from arrays in the order of `Batch.columns`."""
        keys, items, order, score, *discriminators = columns
        return cls(keys, items, order, score, tuple(discriminators))

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """All columns, as a flat tuple."""
        return (self.keys, self.items, self.order, self.score, *self.discriminators)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.items)

    def take_rows(self, row_indices: Int64Array) -> Batch:
        """Return a copy of the rows at `row_indices`."""
        return Batch.from_columns([column[row_indices] if len(column) else column for column in self.columns])


class RunBatch(NamedTuple):
    """A batch that is mostly grouped by list, with run-length encoded list keys."""

    # `rows.keys` is empty.
    rows: Batch
    # Shape `(run_count + 1,)`.
    starts: Int64Array
    # Shape `(run_count,)`.
    keys: Int64Array

    def take_runs(self, run_indices: Int64Array) -> Batch:
        """Return a copy of the rows of the runs at `run_indices`, with a list key for each row."""
        range_indices, row_indices = expand_ranges(self.starts[run_indices], self.starts[run_indices + 1])
        return self.rows.take_rows(row_indices)._replace(keys=self.keys[run_indices][range_indices])


@kernel
def _convert_float_bits(
    float_bits: Int64Array | Int32Array, infinity_bits: int, magnitude_mask: int, direction: int
) -> Int64Array:
    """Return a sort key for each IEEE 754 bit pattern, or MISSING for NaN. `direction` is -1 to reverse the order.

    Without its sign, a float's bit pattern increases with its magnitude. Negating that for a negative float, instead
    of inverting its bits, makes -0.0 equal to 0.0.
    """
    sort_keys = np.empty(len(float_bits), np.int64)
    for row in range(len(sort_keys)):
        magnitude = float_bits[row] & magnitude_mask
        signed_magnitude = magnitude if float_bits[row] >= 0 else -magnitude
        sort_keys[row] = MISSING if magnitude > infinity_bits else signed_magnitude * direction
    return sort_keys


def narrow_to_64_bits(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Replace numbers that may not fit in Int64 by their dense ranks, which requires reading the entire column."""
    return values.rank("dense") if dtype in (pl.Int128, pl.UInt128, pl.UInt64, pl.Decimal) else values


def compute_sort_keys(values: pl.Series, *, descending: bool) -> NDArray[Any]:
    """Return integers with the same order and ties as `values`, and MISSING for null and NaN."""
    direction = -1 if descending else 1
    if values.dtype == pl.Float64:
        return _convert_float_bits(values.to_numpy().view(np.int64), 0x7FF << 52, 2**63 - 1, direction)
    if values.dtype.is_float():
        float_bits = values.cast(pl.Float32).to_numpy().view(np.int32)
        return _convert_float_bits(float_bits, 0xFF << 23, 2**31 - 1, direction)
    sort_keys = -values.cast(pl.Int64) if descending else values
    if sort_keys.has_nulls():
        sort_keys = sort_keys.cast(pl.Int64).fill_null(MISSING)
    return (sort_keys if sort_keys.dtype == pl.Int32 else sort_keys.cast(pl.Int64)).to_numpy()


def decode_sort_keys(sort_keys: NDArray[Any], dtype: pl.DataType) -> NDArray[Any]:
    """Return the values of `dtype` behind ascending `sort_keys`. A negative or missing float gives 0."""
    if not dtype.is_float():
        return sort_keys
    float_bits: Int64Array = np.maximum(sort_keys, 0)
    return float_bits.view(np.float64) if dtype == pl.Float64 else float_bits.astype(np.int32).view(np.float32)


@kernel
def _combine_bits(values: Int64Array | Int32Array) -> tuple[int, int]:
    """Return the bitwise OR of `values`, and that with each negative one inverted. The loop is vectorized."""
    bits = magnitude_bits = 0
    for row in range(len(values)):
        bits |= values[row]
        magnitude_bits |= values[row] ^ (values[row] >> 63)
    return bits, magnitude_bits


def _select_narrowest_type(values: Int64Array | Int32Array) -> type[np.integer]:
    """Return the smallest of three integer types that holds all `values`."""
    bits, magnitude_bits = map(int, _combine_bits(values))
    return np.uint8 if 0 <= bits < 2**8 else np.int32 if magnitude_bits < 2**31 else np.int64


@kernel
def _compute_buckets(keys: Int64Array) -> Int64Array:
    """Return the bucket of each list key: the top `_BUCKET_BITS` bits of its multiplicative hash."""
    buckets = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        buckets[row] = (keys[row] * _BUCKET_HASH_MULTIPLIER >> 64 - _BUCKET_BITS) & (_BUCKET_COUNT - 1)
    return buckets


class _StoredColumn(NamedTuple):
    """A column at `offset` in a block of a `RowStorage`, and its original type."""

    block: NDArray[Any]
    offset: int
    dtype: np.dtype[Any]


class PartitionedBatch(NamedTuple):
    """A batch sorted into buckets by list key, so that a list has the same bucket in every batch."""

    # Each of `Batch.columns`, or None for an empty one. Its type is narrowed, as a shuffled table is buffered entirely.
    columns: tuple[_StoredColumn | None, ...]
    # The first row of each bucket, and the row count.
    bucket_starts: Int64Array

    @classmethod
    def from_batch(cls, batch: Batch, storage: RowStorage) -> PartitionedBatch:
        """Partition `batch` into `storage`, preserving the row order within each bucket."""
        bucket_starts, destinations = compute_sort_destinations(_compute_buckets(batch.keys), _BUCKET_COUNT)

        def store_column(values: NDArray[Any]) -> _StoredColumn:
            block, offset = storage.allocate_values(len(values), _select_narrowest_type(values))
            stored_values = block[offset : offset + len(values)]
            # Sequential writes bring the memory into the CPU cache much faster than the scattered ones would.
            stored_values.fill(0)
            scatter_values(values, destinations, stored_values)
            return _StoredColumn(block, offset, values.dtype)

        return cls(tuple(store_column(values) if len(values) else None for values in batch.columns), bucket_starts)

    @property
    def row_count(self) -> int:
        """The number of rows in all buckets."""
        return int(self.bucket_starts[-1])


# Rows that are buffered until their lists are complete.
type DeferredBatch = Batch | PartitionedBatch


def defer_batch(batch: Batch, storage: RowStorage) -> DeferredBatch:
    """Partition `batch` now, on the calling thread, unless it is too small to be worth the overhead."""
    return batch if len(batch.keys) < _MIN_ROWS_TO_PARTITION else PartitionedBatch.from_batch(batch, storage)


def partition_batches(batches: Iterable[DeferredBatch]) -> list[PartitionedBatch]:
    """Concatenate and partition consecutive small batches. The row order is preserved, and empty batches dropped."""
    storage = RowStorage()
    partitioned_batches: list[PartitionedBatch] = []
    for batch_type, group in groupby(batches, type):
        if batch_type is Batch:
            column_chunks = zip(*(batch.columns for batch in cast(Iterable[Batch], group)), strict=True)
            concatenated = Batch.from_columns([np.concatenate(chunks) for chunks in column_chunks])
            partitioned_batches.append(PartitionedBatch.from_batch(concatenated, storage))
        else:
            partitioned_batches.extend(cast(Iterable[PartitionedBatch], group))
    return [batch for batch in partitioned_batches if batch.row_count]


@kernel
def _copy_spans(
    source: NDArray[Any],
    starts: Int64Array,
    lengths: Int64Array,
    targets: Int64Array,
    destinations: UInt32Array,
    out: OutputArray,
) -> None:
    """Copy `lengths[i]` values from `source` at `starts[i]` to `out` at `targets[i]`, for each span i.

    Unless `destinations` is empty, a value goes to `out[destinations[row]]` instead of `out[row]`.
    """
    for span in range(len(starts)):
        upcoming_span = min(span + _SPAN_PREFETCH_DISTANCE, len(starts) - 1)
        prefetch_range(source, starts[upcoming_span], lengths[upcoming_span])
        values = source[starts[span] : starts[span] + lengths[span]]
        if len(destinations):
            span_destinations = destinations[targets[span] :]
            for index in range(len(values)):
                out[span_destinations[index]] = values[index]
        else:
            target = out[targets[span] :]
            for index in range(len(values)):
                target[index] = values[index]


class _BucketedColumn:
    """One column of several partitioned batches."""

    def __init__(self, stored_columns: Sequence[_StoredColumn]) -> None:
        # The original type, for which the match kernel is already compiled.
        self.dtype = np.result_type(*{column.dtype for column in stored_columns})
        self._offsets = np.array([column.offset for column in stored_columns])
        blocks = {id(column.block): column.block for column in stored_columns}
        block_ids = np.array([id(column.block) for column in stored_columns])
        self._batch_indices_by_block = [(block, np.flatnonzero(block_ids == key)) for key, block in blocks.items()]

    def gather_spans(self, starts: Int64Array, lengths: Int64Array, destinations: UInt32Array) -> NDArray[Any]:
        """Concatenate `lengths[i]` values of each batch i, from its row `starts[i]` on.

        The values are then permuted by `destinations`, unless that is empty.
        """
        offsets, targets = self._offsets + starts, sizes_to_starts(lengths)
        values = np.empty(targets[-1], self.dtype)
        for block, indices in self._batch_indices_by_block:
            _copy_spans(block, offsets[indices], lengths[indices], targets[indices], destinations, values)
        return values


class BucketedRows:
    """The rows of one or more partitioned batches with the same columns, from which any buckets can be gathered."""

    def __init__(self, batches: Sequence[PartitionedBatch]) -> None:
        self._bucket_starts = np.stack([batch.bucket_starts for batch in batches])
        self._columns = [
            None if stored_columns[0] is None else _BucketedColumn(stored_columns)
            for stored_columns in zip(*(batch.columns for batch in batches), strict=True)
        ]

    def split_buckets(self) -> list[range]:
        """Divide the buckets into ranges of about `_ROWS_PER_BUCKET_RANGE` rows each."""
        step = max(1, _BUCKET_COUNT * _ROWS_PER_BUCKET_RANGE // int(self._bucket_starts[:, -1].sum()))
        return [range(start, min(start + step, _BUCKET_COUNT)) for start in range(0, _BUCKET_COUNT, step)]

    def group_by_list(self, buckets: range) -> RunBatch:
        """Return the rows of `buckets` with one run for each list, preserving the row order in a list."""
        span_starts = self._bucket_starts[:, buckets.start]
        span_lengths = self._bucket_starts[:, buckets.stop] - span_starts
        key_column, *other_columns = self._columns
        assert key_column is not None
        keys = key_column.gather_spans(span_starts, span_lengths, np.zeros(0, np.uint32))
        # The capacity is only an initial estimate, of 50 rows per list.
        list_encoder = KeyEncoder(len(keys) // 50)
        list_indices = list_encoder.add_keys(keys, out=keys)
        starts, destinations = compute_sort_destinations(list_indices, len(list_encoder))
        columns = [
            column.gather_spans(span_starts, span_lengths, destinations) if column else EMPTY_INT64
            for column in other_columns
        ]
        return RunBatch(Batch.from_columns([EMPTY_INT64, *columns]), starts, list_encoder.keys)
