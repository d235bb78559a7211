"""A hash table that assigns the indices 0, 1, 2, ... to 64-bit keys, in order of first occurrence.

The table uses open addressing with linear probing. It consists of `table`, shape `(2**table_bits,)`, whose cells hold
an index or -1, and `stored_keys`, shape `(capacity,)`, which holds the key of each index. Cells of 32 bits keep the
table small enough for the CPU cache.
"""

import threading
from collections.abc import Iterable
from typing import NamedTuple, override

import numpy as np

from recoeval.compiled import (
    PREFETCH_DISTANCE,
    Int32Array,
    Int64Array,
    OutputArray,
    kernel,
    kernel_helper,
    prefetch_element,
)

# Fibonacci hashing: 2**64 divided by the golden ratio. The high bits of a key times this are uniformly distributed.
HASH_MULTIPLIER = np.int64(-7046029254386353131)
_MAX_GROWTH_FACTOR = 32
# A table of up to 2**17 cells fits in the CPU cache.
_MAX_CACHE_RESIDENT_BITS = 17
_MIN_DENSE_BITS = 23


@kernel_helper
def _hash_key(key: int, table_bits: int) -> np.uint64:
    """Return the first cell that is probed for `key`. It is unsigned, to avoid the sign check."""
    return np.uint64(key * HASH_MULTIPLIER) >> np.uint64(64 - table_bits)


@kernel_helper
def _prefetch_rows(table: Int32Array, table_bits: int, stored_keys: Int64Array, keys: Int64Array, row: int) -> None:
    """Prefetch the cell of a later row of `keys`, and the stored key of a row whose cell was prefetched before."""
    if table_bits > _MAX_CACHE_RESIDENT_BITS and row + 2 * PREFETCH_DISTANCE < len(keys):
        prefetch_element(table, _hash_key(keys[np.uint64(row + 2 * PREFETCH_DISTANCE)], table_bits))
        prefetch_element(stored_keys, table[_hash_key(keys[np.uint64(row + PREFETCH_DISTANCE)], table_bits)])


@kernel_helper
def _probe_table(table: Int32Array, table_bits: int, stored_keys: Int64Array, key: int) -> tuple[np.uint64, int]:
    """Return the cell and the index of `key`, or the empty cell for it and -1."""
    cell = _hash_key(key, table_bits)
    index = table[cell]
    # One branch for both conditions is predictable, whether or not most keys are present.
    while (index >= 0) & (stored_keys[np.uint64(max(index, 0))] != key):
        cell = (cell + np.uint64(1)) & np.uint64(len(table) - 1)
        index = table[cell]
    return cell, index


@kernel
def _find_keys(
    table: Int32Array, table_bits: int, stored_keys: Int64Array, keys: Int64Array, indices: OutputArray
) -> int:
    """Write the index of each of `keys`, or -1, to `indices` (same shape), and return the number of missing keys."""
    missing_count = 0
    for row in range(len(keys)):
        _prefetch_rows(table, table_bits, stored_keys, keys, row)
        _, index = _probe_table(table, table_bits, stored_keys, keys[row])
        indices[row] = index
        missing_count += index < 0
    return missing_count


@kernel
def _insert_keys(
    table: OutputArray,
    table_bits: int,
    stored_keys: OutputArray,
    key_count: int,
    keys: Int64Array,
    indices: OutputArray,
) -> tuple[int, int]:
    """Insert `keys` in a table that has `key_count` keys, and write their indices to `indices` (same shape).

    Returns:
        The new key count, and the number of `keys` processed, which is less than all if `stored_keys` became full.
    """
    for row in range(len(keys)):
        _prefetch_rows(table, table_bits, stored_keys, keys, row)
        cell, index = _probe_table(table, table_bits, stored_keys, keys[row])
        if index < 0:
            if key_count == len(stored_keys):
                return key_count, row
            stored_keys[key_count] = keys[row]
            table[cell] = index = key_count
            key_count += 1
        indices[row] = index
    return key_count, len(keys)


def _compute_capacity(table_bits: int) -> int:
    """Return the maximum key count. A small table is sparse for fewer probes, and a large one dense."""
    cells_per_key = 8 if table_bits <= _MAX_CACHE_RESIDENT_BITS else 4 if table_bits < _MIN_DENSE_BITS else 2
    return (1 << table_bits) // cells_per_key


class _HashTable(NamedTuple):
    """The first three arguments of the kernels. A resize replaces them together, so a reader needs no lock."""

    table: Int32Array
    table_bits: int
    stored_keys: Int64Array


class KeyEncoder:
    """A thread-safe mapping from 64-bit keys to consecutive indices.

    A lookup takes no lock, and may or may not see a key that another thread is inserting. `len` and `keys` wait for
    that insertion to finish, so they cover every index that a lookup has returned.
    """

    def __init__(self, capacity: int = 0) -> None:
        self._key_count = 0
        self._lock = threading.RLock()
        self._resize_table(capacity)

    def _resize_table(self, capacity: int) -> None:
        table_bits = next(bits for bits in range(6, 64) if _compute_capacity(bits) >= capacity)
        table = np.full(1 << table_bits, -1, np.int32)
        stored_keys = np.empty(_compute_capacity(table_bits), np.int64)
        if self._key_count:
            _insert_keys(table, table_bits, stored_keys, 0, self.keys, np.empty(self._key_count, np.int64))
        self._hash_table = _HashTable(table, table_bits, stored_keys)

    def __len__(self) -> int:
        with self._lock:
            return self._key_count

    @property
    def keys(self) -> Int64Array:
        """The key of each index, shape `(len(self),)`."""
        with self._lock:
            return self._hash_table.stored_keys[: self._key_count]

    def find_indices(self, keys: Int64Array) -> Int64Array:
        """Return the index of each of `keys`, or -1 for a missing key."""
        indices = np.empty(len(keys), np.int64)
        _find_keys(*self._hash_table, keys, indices)
        return indices

    def find_indices_and_missing_rows(self, keys: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return the result of `find_indices`, and the rows at which it is -1."""
        indices = np.empty(len(keys), np.int64)
        missing_count = _find_keys(*self._hash_table, keys, indices)
        return indices, np.flatnonzero(indices < 0) if missing_count else indices[:0]

    def add_keys(self, keys: Int64Array, out: Int64Array | None = None, upcoming_key_count: int = 0) -> Int64Array:
        """Insert the missing `keys`, and return the index of each of `keys`.

        Args:
            keys: Shape `(row_count,)`.
            out: An array of the same shape for the result.
            upcoming_key_count: The number of keys that later calls will pass, as a hint for resizing.
        """
        indices = np.empty(len(keys), np.int64) if out is None else out
        with self._lock:
            initial_key_count = self._key_count
            offset = 0
            while True:
                self._key_count, processed_count = _insert_keys(
                    *self._hash_table, self._key_count, keys[offset:], indices[offset:]
                )
                offset += processed_count
                if offset == len(keys):
                    return indices
                # Estimate the distinct keys from the duplicates so far (the birthday bound), to rehash only once.
                duplicate_count = offset - (self._key_count - initial_key_count)
                expected_key_count = min(
                    offset * offset // (2 * duplicate_count + 1),
                    len(keys) + upcoming_key_count,
                    _MAX_GROWTH_FACTOR * self._key_count,
                )
                self._resize_table(max(2 * self._key_count, initial_key_count + expected_key_count))

    def add_chunks(self, chunks: Iterable[Int64Array], row_count: int) -> Int64Array:
        """Apply `add_keys` to a column in several chunks, and return the indices, shape `(row_count,)`."""
        indices = np.empty(row_count, np.int64)
        start = 0
        for chunk in chunks:
            end = start + len(chunk)
            self.add_keys(chunk, indices[start:end], row_count - end)
            start = end
        return indices

    def add_mostly_known(self, keys: Int64Array) -> Int64Array:
        """Return the same result as `add_keys`, but hold the lock only while the missing keys are inserted."""
        indices, missing_rows = self.find_indices_and_missing_rows(keys)
        if len(missing_rows):
            indices[missing_rows] = self.add_keys(keys[missing_rows])
        return indices


class IdentityEncoder(KeyEncoder):
    """A read-only encoder of the keys 0 to `key_count` - 1, which are their own indices and need no table."""

    def __init__(self, key_count: int) -> None:
        self._lock = threading.RLock()
        self._key_count = key_count

    @property
    @override
    def keys(self) -> Int64Array:
        return np.arange(self._key_count)

    @override
    def find_indices(self, keys: Int64Array) -> Int64Array:
        return np.where((keys >= 0) & (keys < self._key_count), keys, -1)
