"""A shard: the rows of every input for a subset of the users, with their ids encoded as int64 keys on demand."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl

from recoeval.compiled import Int32Array, Int64Array
from recoeval.engine.groups import KeyRuns, find_long_run_starts
from recoeval.engine.id_encoder import NO_KEY, IdEncoder, combine_keys, fill_null_keys, hash_text_ids
from recoeval.engine.item_encoder import ItemEncoder
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.memory_guard import UNLIMITED, MemoryGuard
from recoeval.engine.threads import map_in_threads
from recoeval.inputs.id_rules import PADDING, IdRules

# Prefix of the column that holds the hashes of a role's raw text ids.
_HASH_PREFIX = "hash:"


@dataclass(frozen=True)
class ModelTable:
    """The location of one model's recommendations.

    Attributes:
        name: The model's name.
        table_key: The key of its table in `Shard.frames`.
        model_value: Its value in the `model` column, if the table holds several models.
        has_stable_order: Whether every read is known to give the rows in the same order.
    """

    name: str
    table_key: str
    model_value: str | None = None
    has_stable_order: bool = False

    def select_rows(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Return the model's rows among `rows` of its table."""
        return rows if self.model_value is None else rows.filter(pl.col("model") == self.model_value)


class ResultCache:
    """Memoized results. A thread that needs a result in progress waits for it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._results: dict[Hashable, Any] = {}

    def get_or_compute[T](self, cache_key: Hashable, compute: Callable[[], T]) -> T:
        """Return the cached result for `cache_key`, calling `compute` on a cache miss."""
        with self._lock:
            if cache_key not in self._results:
                self._results[cache_key] = compute()
            return cast(T, self._results[cache_key])


class ShardCache:
    """A shard's encoders and memoized results. A `Holdout` reuses one cache across calls.

    Attributes:
        id_encoders: The encoder from ids to keys, per role.
        item_encoder: The encoder from item keys to item codes, which are consecutive and can index an array.
        results: The values that `Shard.get_or_compute` has computed.
    """

    def __init__(self, id_rules: IdRules) -> None:
        self.id_encoders = {role: IdEncoder(id_rules, role) for role in id_rules.id_types}
        self.item_encoder = ItemEncoder()
        self.results = ResultCache()


class Shard:
    """The rows of every input for a subset of the users.

    Attributes:
        frames: The rows in long format with raw ids, by table key.
        id_rules: The conversion from raw to canonical ids.
        id_encoders: The encoder from ids to keys, per role.
        memory_guard: Is told by each stage that accumulates rows how many it has.
        shared_results: Results that depend on no user's rows, which the subshards therefore share.
    """

    def __init__(
        self,
        frames: Mapping[str, pl.LazyFrame],
        id_rules: IdRules,
        cache: ShardCache | None = None,
        memory_guard: MemoryGuard = UNLIMITED,
    ) -> None:
        self.memory_guard = memory_guard
        self.frames = frames
        self.id_rules = id_rules
        self._cache = cache or ShardCache(id_rules)
        self.id_encoders = self._cache.id_encoders
        self.shared_results = ResultCache()

    def add_frames(self, frames: Mapping[str, pl.LazyFrame]) -> Shard:
        """Return a shard that also has `frames`, and shares this one's cache."""
        return Shard({**self.frames, **frames}, self.id_rules, self._cache, self.memory_guard)

    def build_subshard(self, frames: Mapping[str, pl.LazyFrame], memory_guard: MemoryGuard) -> Shard:
        """Return the shard of some of the users, whose rows are `frames`. It shares the encoders and other tables."""
        cache = copy(self._cache)
        cache.results = ResultCache()
        subshard = Shard({**self.frames, **frames}, self.id_rules, cache, memory_guard)
        subshard.shared_results = self.shared_results
        return subshard

    def get_or_compute[T](self, cache_key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result for `cache_key` from the shard's cache, calling `compute` on a cache miss."""
        return self._cache.results.get_or_compute(cache_key, compute)

    def scan_raw(self, model: ModelTable) -> pl.LazyFrame:
        """Return one model's rows with raw ids."""
        return model.select_rows(self.frames[model.table_key])

    def scan_canonical(self, table: str | ModelTable) -> pl.LazyFrame:
        """Return the rows of a table key or of a model, with canonical ids."""
        if isinstance(table, str):
            return self.id_rules.canonicalize_frame(table, self.frames[table])
        return self.id_rules.canonicalize_frame(table.table_key, self.scan_raw(table))

    def build_key_columns(self, table_key: str, roles: Sequence[str]) -> list[pl.Expr]:
        """Return the expressions that a batch must contain for `encode_role` to encode `roles`.

        Casts and hashes are expressions so that Polars computes them on its own threads.
        """
        schema = self.frames[table_key].collect_schema()
        columns = []
        for role in roles:
            if role == "time":
                columns.append(pl.col(role).to_physical())
            elif not self.id_encoders[role].is_integer:
                raw_ids = pl.col(role).cast(pl.String)
                columns += [raw_ids, hash_text_ids(raw_ids).alias(_HASH_PREFIX + role)]
            elif schema[role] == pl.Int64:
                columns.append(pl.col(role))
            else:
                id_column = self.id_rules.get_column(table_key, role)
                columns.append(self.id_rules.build_canonical_column(id_column, schema[role]))
        return columns

    def get_raw_keys(self, batch: pl.DataFrame, role: str) -> Int64Array:
        """Return one int64 per row: the key of an integer id or a timestamp, or the hash of a raw text id."""
        if role == "time":
            return fill_null_keys(batch.get_column(role), NO_KEY)
        encoder = self.id_encoders[role]
        if encoder.is_integer:
            return encoder.encode_canonical(batch.get_column(role))
        return batch.get_column(_HASH_PREFIX + role).to_numpy()

    def encode_role(
        self, table_key: str, batch: pl.DataFrame, role: str, row_indices: Int64Array | None = None
    ) -> Int64Array:
        """Return the keys of `role`, for `row_indices` or for all rows, in a batch of `build_key_columns`."""
        raw_keys = self.get_raw_keys(batch, role)
        if row_indices is not None:
            raw_keys = raw_keys[row_indices]
        if role == "time" or self.id_encoders[role].is_integer:
            return raw_keys
        if row_indices is None and role != "item":
            # Rows are often grouped by user or request, so one lookup per run suffices.
            run_starts = find_long_run_starts(raw_keys)
            if run_starts is not None:
                return np.repeat(self.encode_role(table_key, batch, role, run_starts[:-1]), np.diff(run_starts))

        def gather_raw_ids(indices: Int64Array) -> pl.Series:
            # Gather from the frame: extracting the Series first would materialize every row.
            return batch[[role]][indices if row_indices is None else row_indices[indices]].to_series()

        id_column = self.id_rules.get_column(table_key, role)
        return self.id_encoders[role].encode_raw(raw_keys, gather_raw_ids, self.id_rules, id_column)

    def find_key_runs(
        self, table_key: str, batch: pl.DataFrame, roles: Sequence[str]
    ) -> tuple[Int64Array | None, Int64Array]:
        """Run-length encode the combined key of `roles` in a batch of `build_key_columns`.

        Returns:
            The run offsets, shape `(run_count + 1,)`, and each run's key. If the runs are too short to save work,
            None and each row's key.
        """
        run_starts = find_long_run_starts(*(self.get_raw_keys(batch, role) for role in roles))
        row_indices = None if run_starts is None else run_starts[:-1]
        keys = combine_keys([self.encode_role(table_key, batch, role, row_indices) for role in roles])
        if run_starts is None:
            return None, keys
        # Adjacent runs may have different raw ids with the same key, such as "7" and "007".
        return KeyRuns(run_starts, keys).merge_adjacent()

    def read_encoded(
        self, table_key: str, rows: pl.LazyFrame, roles: Sequence[str], extra_columns: Mapping[str, pl.Expr]
    ) -> pl.DataFrame:
        """Collect rows with their ids encoded as keys, dropping the rows in which one of `roles` is missing.

        Args:
            table_key: The table from which `rows` derive.
            rows: The rows to read, with raw ids.
            roles: The columns to encode.
            extra_columns: Further columns to compute, by name.
        """
        selection = rows.select(*self.build_key_columns(table_key, roles), **extra_columns)

        def encode_batch(batch: pl.DataFrame) -> pl.DataFrame:
            role_keys = {role: self.encode_role(table_key, batch, role) for role in roles}
            has_all_keys = np.logical_and.reduce(
                [keys != self._get_missing_key(role) for role, keys in role_keys.items()]
            )
            encoded = pl.DataFrame(role_keys | {name: batch.get_column(name) for name in extra_columns})
            return encoded if has_all_keys.all() else encoded.filter(has_all_keys)

        guarded_encode = self.memory_guard.guard_results(encode_batch, self.memory_guard.estimate_event_bytes)
        batches = map_in_threads(guarded_encode, selection.collect_batches())
        return pl.concat(batches or [encode_batch(selection.clear().collect())])

    def _get_missing_key(self, role: str) -> int:
        return self.id_encoders[role].missing_key if role in self.id_encoders else NO_KEY

    def decode_item_keys(self, items: KeyEncoder) -> pl.DataFrame:
        """Return the canonical ids of the keys in `items`, except `PADDING`, as a one-column frame."""
        return self.id_encoders["item"].decode_keys(items.keys[items.keys != PADDING]).to_frame()

    def get_item_codes(self, keys: Int64Array) -> Int32Array:
        """Return the item code of each key. A new key gets the next unused code."""
        return self._cache.item_encoder.encode_items(keys)

    @property
    def item_count(self) -> int:
        """The number of item codes assigned so far."""
        return len(self._cache.item_encoder)

    def decode_item_codes(self, codes: Int64Array | Int32Array | None = None) -> pl.Series:
        """Return the canonical ids of `codes`, or of all codes assigned so far."""
        keys = self._cache.item_encoder.keys
        return self.id_encoders["item"].decode_keys(keys if codes is None else keys[codes])
