"""Encoding of ids as the 64-bit keys that kernels use. An integer id is its own key; a text id gets an index."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recoeval.compiled import Int64Array, OutputArray, kernel
from recoeval.engine.groups import append_to_buffer, sizes_to_starts
from recoeval.engine.key_encoder import HASH_MULTIPLIER, KeyEncoder
from recoeval.inputs.columns.ids import IdFormat, are_canonical
from recoeval.inputs.id_rules import PADDING, IdColumn, IdRules

# The key of a null user, request or time. The key of a null item is PADDING.
NO_KEY = np.iinfo(np.int64).min
# Returns the raw ids at the specified rows of a batch.
type RawIdGetter = Callable[[Int64Array], pl.Series]


def hash_text_ids(ids: pl.Expr) -> pl.Expr:
    """Return the signed 64-bit hashes that `IdEncoder.encode_raw` expects."""
    return ids.hash().reinterpret(signed=True)


def fill_null_keys(keys: pl.Series, missing_key: int) -> Int64Array:
    """Return `keys` as an array with `missing_key` for a null. Without nulls, this makes no copy."""
    return (keys.fill_null(missing_key) if keys.has_nulls() else keys).to_numpy()


@dataclass
class _RawIdCache:
    """The keys of the raw ids that have been canonicalized for one `IdFormat`."""

    hash_encoder: KeyEncoder = field(default_factory=KeyEncoder)
    # Indexed by `hash_encoder`.
    keys: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))


class IdEncoder:
    """A thread-safe encoder of one role's ids in all tables of a shard. Each distinct raw id is canonicalized once."""

    def __init__(self, rules: IdRules, role: str) -> None:
        self.role = role
        self.is_integer = rules.id_types[role].is_integer
        self.missing_key = PADDING if role == "item" else NO_KEY
        self._lock = threading.RLock()
        # Maps the hash of a canonical text id to its key.
        self._hash_encoder = KeyEncoder()
        self._text_id_chunks = [pl.Series(dtype=pl.String)]
        self._raw_id_caches: dict[IdFormat, _RawIdCache] = {}
        self._utf8_starts = np.zeros(0 if self.is_integer else 1, np.int64)
        self._utf8_bytes = np.zeros(0, np.uint8)

    def get_utf8_buffers(self) -> tuple[Int64Array, NDArray[np.uint8]]:
        """Return the start offsets, indexed by key, and the UTF-8 bytes of the item ids, by which ties are broken.

        Both arrays are empty if the ids are integers.
        """
        with self._lock:
            return self._utf8_starts, self._utf8_bytes

    def encode_canonical(self, ids: pl.Series) -> Int64Array:
        """Return the key of each canonical id, and `missing_key` for a null."""
        if self.is_integer:
            return fill_null_keys(ids, self.missing_key)
        keys = np.full(len(ids), self.missing_key)
        non_null_ids = ids.drop_nulls()
        hashes = non_null_ids.hash().to_numpy().view(np.int64)
        keys[ids.is_not_null().to_numpy()] = self._add_text_ids(non_null_ids, hashes)
        return keys

    def _add_text_ids(self, ids: pl.Series, hashes: Int64Array) -> Int64Array:
        """Return the keys of canonical text ids, and store the ids that are new."""
        with self._lock:
            previous_id_count = len(self._hash_encoder)
            keys = self._hash_encoder.add_keys(hashes)
            # Concatenation copies the strings. A view would keep the buffers of the entire batch alive.
            new_ids = ids[_find_first_occurrences(keys, previous_id_count)] + ""
            self._text_id_chunks.append(new_ids)
            if self.role == "item" and len(new_ids):
                self._append_utf8(new_ids, previous_id_count)
            return keys

    def _append_utf8(self, new_ids: pl.Series, previous_id_count: int) -> None:
        used_bytes = self._utf8_starts[previous_id_count]
        ends = used_bytes + sizes_to_starts(new_ids.str.len_bytes().to_numpy().astype(np.int64))[1:]
        new_bytes = np.frombuffer(new_ids.str.join().item().encode(), np.uint8)
        self._utf8_bytes = append_to_buffer(self._utf8_bytes, used_bytes, new_bytes)
        self._utf8_starts = append_to_buffer(self._utf8_starts, previous_id_count + 1, ends)

    def encode_raw(self, hashes: Int64Array, get_raw_ids: RawIdGetter, rules: IdRules, column: IdColumn) -> Int64Array:
        """Return the key of each raw text id in a batch.

        Args:
            hashes: The result of `hash_text_ids` for the raw ids, shape `(row_count,)`.
            get_raw_ids: Called only for rows with an unknown hash, which most batches do not have.
            rules: The rules that canonicalize the ids.
            column: The column that the batch comes from.
        """
        canonicalize = partial(rules.canonicalize_ids, column)
        if column.id_format != IdFormat():
            return self._encode_noncanonical(hashes, get_raw_ids, column.id_format, canonicalize)
        # In the default format, a raw id that equals a canonical id is that id.
        keys, missing_rows = self._hash_encoder.find_indices_and_missing_rows(hashes)
        if not len(missing_rows):
            return keys
        raw_ids = get_raw_ids(missing_rows)
        missing_hashes = hashes[missing_rows]
        if are_canonical(raw_ids):
            keys[missing_rows] = self._add_text_ids(raw_ids, missing_hashes)
        else:
            keys[missing_rows] = self._encode_noncanonical(
                missing_hashes, raw_ids.gather, column.id_format, canonicalize
            )
        return keys

    def _encode_noncanonical(
        self,
        hashes: Int64Array,
        get_raw_ids: RawIdGetter,
        id_format: IdFormat,
        canonicalize: Callable[[pl.Series], pl.Series],
    ) -> Int64Array:
        """Return the keys of raw ids from the cache of `id_format`, after adding the ids that it lacks."""
        cache = self._raw_id_caches.setdefault(id_format, _RawIdCache())
        cache_indices, missing_rows = cache.hash_encoder.find_indices_and_missing_rows(hashes)
        if len(missing_rows):
            with self._lock:
                # Another thread may have added ids since the lookup.
                new_rows = missing_rows[cache.hash_encoder.find_indices(hashes[missing_rows]) < 0]
                distinct_indices = KeyEncoder(len(new_rows)).add_keys(hashes[new_rows])
                distinct_rows = new_rows[_find_first_occurrences(distinct_indices, 0)]
                new_keys = self.encode_canonical(canonicalize(get_raw_ids(distinct_rows)))
                # Lookups take no lock, so a key must be stored before its hash.
                cache.keys = append_to_buffer(cache.keys, len(cache.hash_encoder), new_keys)
                cache_indices[missing_rows] = cache.hash_encoder.add_keys(hashes[missing_rows])
        return cache.keys.take(cache_indices)

    def get_text_ids(self) -> pl.Series:
        """All canonical text ids encoded so far, indexed by key."""
        with self._lock:
            self._text_id_chunks = [pl.concat(self._text_id_chunks, rechunk=True)]
            return self._text_id_chunks[0]

    def decode_keys(self, keys: Int64Array) -> pl.Series:
        """Return the canonical id of each of `keys`, none of which may be `missing_key`."""
        return pl.Series(self.role, keys) if self.is_integer else self.get_text_ids().gather(keys).alias(self.role)


@kernel
def _find_first_occurrences(indices: Int64Array, first_new_index: int) -> Int64Array:
    """Return the first row of each index from `first_new_index` on, shape `(new_index_count,)`.

    `indices` comes from `KeyEncoder.add_keys`, so new indices first occur in ascending order. Each row is written
    unconditionally and kept only if it has the next new index, which avoids a branch.
    """
    first_rows = np.empty(len(indices), np.int64)
    new_index_count = 0
    for row in range(len(indices)):
        first_rows[new_index_count] = row
        new_index_count += indices[row] == first_new_index + new_index_count
    return first_rows[:new_index_count]


@kernel
def _hash_key_pairs(left_keys: Int64Array, right_keys: Int64Array, combined_keys: OutputArray) -> None:
    """Write a multiplicative hash of each pair of keys, or NO_KEY if either is NO_KEY. All shapes are equal."""
    for row in range(len(combined_keys)):
        is_missing = (left_keys[row] == NO_KEY) | (right_keys[row] == NO_KEY)
        combined_keys[row] = NO_KEY if is_missing else left_keys[row] * HASH_MULTIPLIER + right_keys[row]


def combine_keys(key_columns: Sequence[Int64Array]) -> Int64Array:
    """Return one key for each row of a composite key, or NO_KEY where any of `key_columns` is NO_KEY."""
    keys = key_columns[0]
    for column in key_columns[1:]:
        combined_keys = np.empty(len(column), np.int64)
        _hash_key_pairs(keys, column, combined_keys)
        keys = combined_keys
    return keys
