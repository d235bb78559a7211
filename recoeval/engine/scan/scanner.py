"""Matching of a recommendation table against the ground truth, in batches and on all cores.

The first pass assumes that a run of rows inside a batch is a complete list, and matches it immediately. The runs at
both ends of a batch, and all rows of a shuffled batch, are deferred, and grouped by list at the end of the table. If a
list key was matched twice, its rows were not contiguous, and a second pass defers all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.groups import KeyRuns, Pairs, sizes_to_starts
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.scan.batches import (
    EMPTY_INT64,
    Batch,
    BucketedRows,
    DeferredBatch,
    RunBatch,
    compute_sort_keys,
    decode_sort_keys,
    defer_batch,
    narrow_to_64_bits,
    partition_batches,
)
from recoeval.engine.scan.match_kernel import LENGTH, SLOT_COUNT, match_batch
from recoeval.engine.scan.matches import (
    BatchMatches,
    Matches,
    ScanCounts,
    coalesce_batches,
    compute_scan_counts,
    find_duplicate_keys,
    merge_batches,
)
from recoeval.engine.scan.rank_gaps import compute_rank_masks
from recoeval.engine.scan.row_storage import RowStorage
from recoeval.engine.scan.slot_storage import SlotStorage
from recoeval.engine.scan.split_lists import count_continuation_lists
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.threads import iter_in_threads, map_in_threads
from recoeval.inputs.fields import DISCRIMINATOR_PREFIX, STATED_SCORE

_ROWS_PER_IN_MEMORY_BATCH = 250_000
# Mostly for its item code, if the slots are kept.
_BYTES_TO_MATCH_DEFERRED_ROW = 10


class _Frame(NamedTuple):
    """Consecutive rows of a table, and the index of the first."""

    rows: pl.DataFrame
    offset: int


class _OrderRule(NamedTuple):
    """What the order keys and score keys of a batch mean."""

    # Whether score keys break ties between order keys.
    use_scores: bool = False
    # The type of the ranks behind the order keys, or None if the lists' gaps are not needed.
    rank_dtype: pl.DataType | None = None


@dataclass(frozen=True)
class _BatchReader:
    """Reads one model's recommendations as batches of integer columns."""

    shard: Shard
    model: ModelTable
    # The roles that form the list key.
    roles: Sequence[str]
    discriminators: Sequence[str]
    # "rank", "score", or None if only the row order is known.
    order_column: str | None
    # Whether to read the score that accompanies a rank.
    read_scores: bool
    drop_self: bool
    # The list key of each row, if it is already known.
    key_runs: KeyRuns | None

    def iter_frames(self) -> Iterator[_Frame]:
        """Stream the columns that `encode_frame` needs."""
        table_key = self.model.table_key
        rows = self.shard.scan_raw(self.model)
        schema = rows.collect_schema()
        if self.drop_self:
            id_rules = self.shard.id_rules
            query_id, item_id = (
                id_rules.build_canonical_column(id_rules.get_column(table_key, role), schema[role]).cast(pl.String)
                for role in (self.roles[0], "item")
            )
            rows = rows.filter(query_id.ne_missing(item_id))
        sort_columns = [self.order_column] if self.order_column else []
        if self.read_scores:
            sort_columns.append(STATED_SCORE)
        selection = rows.select(
            *self.shard.build_key_columns(table_key, ["item"] if self.key_runs else [*self.roles, "item"]),
            *(narrow_to_64_bits(pl.col(name), schema[name]) for name in sort_columns),
            *(pl.col(name).hash().reinterpret(signed=True) for name in self.discriminators),
        )
        offset = 0
        for frame in selection.collect_batches():
            if frame.height:
                yield _Frame(frame, offset)
            offset += frame.height

    def encode_frame(self, table_slice: _Frame) -> Batch | RunBatch:
        """Encode a frame from `iter_frames`, as a `RunBatch` if it is mostly grouped by list. This is thread-safe."""
        frame, offset = table_slice
        order = score = EMPTY_INT64
        if self.order_column:
            order = compute_sort_keys(frame[self.order_column], descending=self.order_column == "score")
        if self.read_scores:
            score = compute_sort_keys(frame[STATED_SCORE], descending=True)
        run_starts, keys = (
            self.key_runs.slice_rows(offset, frame.height)
            if self.key_runs
            else self.shard.find_key_runs(self.model.table_key, frame, self.roles)
        )
        items = self.shard.encode_role(self.model.table_key, frame, "item")
        discriminators = tuple(frame[name].to_numpy() for name in self.discriminators)
        if run_starts is None:
            return Batch(keys, items, order, score, discriminators)
        return RunBatch(Batch(EMPTY_INT64, items, order, score, discriminators), run_starts, keys)


class _FrameResult(NamedTuple):
    """The result of the first pass for one frame."""

    # None if the frame has no interior runs.
    interior_matches: BatchMatches | None
    deferred_rows: DeferredBatch
    run_count: int

    def estimate_merge_bytes(self) -> int:
        """Return the further memory that matching the deferred rows and merging the matches take."""
        byte_count = _BYTES_TO_MATCH_DEFERRED_ROW * self.deferred_rows.row_count
        if matches := self.interior_matches:
            # A `SlotStorage` copies its codes when it grows.
            byte_count += sum(array.nbytes for array in matches) + 4 * int(matches.statistics[:, SLOT_COUNT].sum())
        return byte_count


@dataclass
class Scanner:
    """Matches lists against the ground truth of one shard."""

    shard: Shard
    # Maps a list key to its query index.
    query_encoder: KeyEncoder
    # The ground-truth items of each query.
    pairs: Pairs
    # The number of top slots to store for each query, shape `(query_count,)`, or empty to store none.
    slot_depths: Int64Array
    # Holds the deferred rows of one pass at a time.
    storage: RowStorage = field(default_factory=RowStorage)
    # These two are described in `MatchContext`.
    finds_repeated_items: bool = False
    finds_rank_gaps: bool = False

    def __post_init__(self) -> None:
        self._slot_storage = SlotStorage(int(self.slot_depths.sum())) if len(self.slot_depths) else None

    def match_table(
        self,
        model: ModelTable,
        roles: Sequence[str],
        *,
        read_scores: bool = False,
        drop_self: bool = False,
        items: KeyEncoder | None = None,
        key_runs: KeyRuns | None = None,
    ) -> Matches:
        """Match all lists of `model`, whose rows may be in any order.

        Args:
            model: The recommendations.
            roles: The roles that form the list key.
            read_scores: Whether to read the score of every ranked row, for the score trend counts. Otherwise, scores
                are read only for lists with tied ranks.
            drop_self: Whether to drop rows whose item id equals the id in the first of `roles`.
            items: An encoder to which every item key in the table is added.
            key_runs: The list key of each row, if it is already known.
        """
        schema = self.shard.frames[model.table_key].collect_schema()
        has_ranks = "rank" in schema
        scores_break_ties = has_ranks and "score" in schema
        reader = _BatchReader(
            shard=self.shard,
            model=model,
            roles=roles,
            discriminators=[name for name in schema if name.startswith(DISCRIMINATOR_PREFIX)],
            order_column=next((name for name in ("rank", "score") if name in schema), None),
            read_scores=read_scores and STATED_SCORE in schema,
            drop_self=drop_self,
            key_runs=None if drop_self else key_runs,
        )
        rule = _OrderRule(
            scores_break_ties and reader.read_scores, schema.get("rank") if self.finds_rank_gaps else None
        )
        batches, run_count = self._run_first_pass(reader, rule, items)

        rescan_keys = find_duplicate_keys(batches)
        if scores_break_ties and not reader.read_scores:
            rescan_keys = np.concatenate([rescan_keys, *(batch.find_tied_keys() for batch in batches)])
        if len(rescan_keys):
            rescan_encoder = KeyEncoder()
            rescan_encoder.add_keys(rescan_keys)
            batches = [batch.filter_lists(rescan_encoder.find_indices(batch.keys) < 0) for batch in batches]
            reader = replace(reader, read_scores=scores_break_ties or reader.read_scores)
            batches += self._run_second_pass(reader, rule._replace(use_scores=scores_break_ties), rescan_encoder)

        count_batch = partial(compute_scan_counts, discriminators=reader.discriminators, has_ranks=has_ranks)
        counts = sum(map_in_threads(count_batch, batches), ScanCounts(run_count=run_count))
        if "time" in roles:
            counts += count_continuation_lists(self.shard.scan_canonical(model), batches, counts)
        return self._merge_batches(batches, counts)

    def match_lists(
        self, keys: Int64Array, starts: Int64Array, items: Int64Array, order: Int64Array = EMPTY_INT64
    ) -> Matches:
        """Match complete lists that are in memory. Of the counts, only `matched_list_count` is set.

        Args:
            keys: List keys, shape `(list_count,)`.
            starts: The first row of each list and the end of the last, shape `(list_count + 1,)`.
            items: Item keys, shape `(row_count,)`.
            order: Ascending sort keys, shape `(row_count,)`, or empty to use the row order.
        """

        def match_list_range(bounds: tuple[int, int]) -> BatchMatches:
            first_list, end_list = bounds
            row_slice = slice(starts[first_list], starts[end_list])
            rows = Batch(EMPTY_INT64, items[row_slice].astype(np.int64, copy=False), order[row_slice])
            list_starts = starts[first_list : end_list + 1] - starts[first_list]
            lists = RunBatch(rows, list_starts, keys[first_list:end_list].astype(np.int64))
            return self._match_runs(lists, _OrderRule())

        batch_count = 1 + len(items) // _ROWS_PER_IN_MEMORY_BATCH
        boundaries = np.linspace(0, len(keys), batch_count + 1).astype(np.int64)
        batches = map_in_threads(match_list_range, list(pairwise(boundaries.tolist())))
        matched_list_count = sum(
            int(np.count_nonzero((batch.query_indices >= 0) & (batch.statistics[:, LENGTH] > 0))) for batch in batches
        )
        return self._merge_batches(batches, ScanCounts(matched_list_count=matched_list_count))

    def _merge_batches(self, batches: Sequence[BatchMatches], counts: ScanCounts) -> Matches:
        slot_codes = self._slot_storage.codes if self._slot_storage else None
        return merge_batches(batches, len(self.query_encoder), counts, slot_codes)

    def _run_first_pass(
        self, reader: _BatchReader, rule: _OrderRule, item_encoder: KeyEncoder | None
    ) -> tuple[list[BatchMatches], int]:
        """Return the matches of the interior runs and the deferred rows (at least one batch), and the run count."""
        storage = self.storage
        storage.release_values()

        def process_frame(frame: _Frame) -> _FrameResult:
            batch = reader.encode_frame(frame)
            if item_encoder is not None:
                item_encoder.add_mostly_known(batch.items if isinstance(batch, Batch) else batch.rows.items)
            if isinstance(batch, Batch):
                key_change_count = int(np.count_nonzero(batch.keys[1:] != batch.keys[:-1]))
                return _FrameResult(None, defer_batch(batch, storage), key_change_count + 1)
            run_count = len(batch.keys)
            interior_matches = None
            if run_count > 2:
                interior_runs = RunBatch(batch.rows, batch.starts[1:-1], batch.keys[1:-1])
                interior_matches = self._match_runs(interior_runs, rule)
            boundary_rows = batch.take_runs(np.array(sorted({0, run_count - 1})))
            return _FrameResult(interior_matches, defer_batch(boundary_rows, storage), run_count)

        guarded_process = self.shard.memory_guard.guard_results(process_frame, _FrameResult.estimate_merge_bytes)
        deferred_batches: list[DeferredBatch] = []
        run_counts: list[int] = []

        def iter_interior_matches() -> Iterator[BatchMatches]:
            for result in iter_in_threads(guarded_process, reader.iter_frames()):
                deferred_batches.append(result.deferred_rows)
                run_counts.append(result.run_count)
                if result.interior_matches is not None:
                    yield result.interior_matches

        batches = coalesce_batches(iter_interior_matches())
        batches += self._match_deferred_rows(deferred_batches, rule)
        if not batches:
            no_rows = Batch(EMPTY_INT64, EMPTY_INT64, discriminators=(EMPTY_INT64,) * len(reader.discriminators))
            batches.append(self._match_runs(RunBatch(no_rows, np.zeros(1, np.int64), EMPTY_INT64), _OrderRule()))
        return batches, sum(run_counts)

    def _run_second_pass(self, reader: _BatchReader, rule: _OrderRule, key_encoder: KeyEncoder) -> list[BatchMatches]:
        """Read the table again, and match only the lists whose keys are in `key_encoder`."""
        storage = self.storage
        storage.release_values()

        def select_rows(frame: _Frame) -> DeferredBatch:
            batch = reader.encode_frame(frame)
            indices = np.flatnonzero(key_encoder.find_indices(batch.keys) >= 0)
            return defer_batch(
                batch.take_rows(indices) if isinstance(batch, Batch) else batch.take_runs(indices), storage
            )

        guarded_select = self.shard.memory_guard.guard_results(
            select_rows, lambda rows: _BYTES_TO_MATCH_DEFERRED_ROW * rows.row_count
        )
        return self._match_deferred_rows(map_in_threads(guarded_select, reader.iter_frames()), rule)

    def _match_deferred_rows(self, deferred_batches: list[DeferredBatch], rule: _OrderRule) -> list[BatchMatches]:
        """Group the deferred rows by list and match them, one range of buckets at a time."""
        partitioned_batches = partition_batches(deferred_batches)
        if not partitioned_batches:
            return []
        rows = BucketedRows(partitioned_batches)

        def match_buckets(buckets: range) -> BatchMatches:
            return self._match_runs(rows.group_by_list(buckets), rule)

        return coalesce_batches(iter_in_threads(match_buckets, rows.split_buckets()))

    def _match_runs(self, lists: RunBatch, rule: _OrderRule) -> BatchMatches:
        """Match each run of `lists` as a complete list."""
        rows, starts, keys = lists
        query_indices = self.query_encoder.find_indices(keys)
        statistics, anomalies, matches, slot_items = match_batch(
            starts,
            query_indices,
            rows.items,
            rows.order,
            rows.score,
            rule.use_scores,
            self.finds_repeated_items,
            self.pairs.starts,
            self.pairs.items,
            self.slot_depths,
            *self.shard.id_encoders["item"].get_utf8_buffers(),
        )
        slot_starts = EMPTY_INT64
        if self._slot_storage:
            slot_offset = self._slot_storage.add_codes(self.shard.get_item_codes(slot_items))
            slot_starts = slot_offset + sizes_to_starts(statistics[:, SLOT_COUNT])[:-1]
        first_orders = rows.order.take(starts[:-1], mode="clip") if len(rows.order) else EMPTY_INT64
        return BatchMatches(
            keys=keys,
            query_indices=query_indices,
            statistics=statistics,
            # The copy releases the memory of the array of zeros.
            anomalies=anomalies if anomalies.any() else anomalies[:0].copy(),
            is_split=_find_split_lists(lists),
            rank_masks=(
                compute_rank_masks(starts, rows.items, decode_sort_keys(rows.order, rule.rank_dtype))
                if rule.rank_dtype
                else EMPTY_INT64
            ),
            slot_starts=slot_starts,
            matches=matches,
            first_order_range=np.array([first_orders.min(), first_orders.max()] if len(first_orders) else [], np.int64),
        )


def _find_split_lists(lists: RunBatch) -> BoolArray:
    """Return whether each discriminator has several values in each list, shape `(list_count, discriminator_count)`."""
    rows, starts, keys = lists
    is_split = np.zeros((len(keys), len(rows.discriminators)), np.bool_)
    if len(keys):
        for column, hashes in enumerate(rows.discriminators):
            minimums = np.minimum.reduceat(hashes[: starts[-1]], starts[:-1])
            maximums = np.maximum.reduceat(hashes[: starts[-1]], starts[:-1])
            is_split[:, column] = minimums != maximums
    return is_split
