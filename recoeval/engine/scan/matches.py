"""The results of the scan, for one batch of lists and merged for one model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import batched
from typing import NamedTuple

import numpy as np

from recoeval import limits
from recoeval.compiled import BoolArray, Int32Array, Int64Array
from recoeval.engine.id_encoder import NO_KEY
from recoeval.engine.scan import normalization
from recoeval.engine.scan.match_kernel import LENGTH, MATCH_COUNT, SCORE_TREND
from recoeval.engine.scan.rank_gaps import find_rank_gaps
from recoeval.inputs.fields import REQUEST_DISCRIMINATOR

_BATCHES_TO_COALESCE = 128


@dataclass(frozen=True)
class ScanCounts:
    """Statistics of one model's recommendations. Counts of different batches and shards add up with `+`."""

    # Rows with a list key and an item, including exact duplicates.
    row_count: int = 0
    # Lists with at least one item, whether or not they answer a query.
    list_count: int = 0
    # Runs of consecutive rows with equal list keys. Close to `list_count` if the table is grouped by list.
    run_count: int = 0
    # Slots whose item is in the query's ground truth.
    match_count: int = 0
    # Rows with an item whose user, request or time is null.
    keyless_rows: int = 0
    # Rows without an item.
    empty_slots: int = 0
    # Rows whose rank (or score, if there is no rank) is null or NaN.
    unordered_rows: int = 0
    # Rows that tie on rank and cannot be ordered, because a score is null or NaN.
    unordered_ties: int = 0
    # Rows that duplicate the list key, item and rank (or score) of another row.
    repeated_rows: int = 0
    # Rows that tie with the preceding row of their list.
    tied_rows: int = 0
    # Lists in which a rank (or a score, if there is no rank) occurs twice.
    repeated_order_lists: int = 0
    # Lists that hold an item twice. Counted only with `Scanner.finds_repeated_items`.
    repeated_item_lists: int = 0
    # Lists in which different items tie for the first rank.
    lists_with_two_firsts: int = 0
    # Lists in which different items tie for the first position, by rank or by score.
    tied_first_lists: int = 0
    # Lists whose last rank has a higher score than their first.
    rising_score_lists: int = 0
    # Lists whose first and last ranks have different scores.
    varying_score_lists: int = 0
    # Lists keyed by time that may continue the user's previous list.
    continuation_lists: int = 0
    # Continuation lists within one second of the previous list.
    immediate_continuation_lists: int = 0
    # Non-empty lists that answer a query. Only `Scanner.match_lists` counts them.
    matched_list_count: int = 0
    # Item-to-item lists that contain their own anchor.
    lists_with_anchor: int = 0
    # For each discriminator column, by its field name: the lists in which it has several values.
    split_lists: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: ScanCounts) -> ScanCounts:
        names = [count_field.name for count_field in fields(self)]
        return ScanCounts(**{name: getattr(self, name) + getattr(other, name) for name in names})


class Slots(NamedTuple):
    """The top slots of each query's list. Both arrays are empty if no slots were requested."""

    # The offset of each query's slots in `codes`, shape `(query_count,)`. Queries may share slots.
    starts: Int64Array
    # The shard's item codes. Some may belong to no query.
    codes: Int32Array


@dataclass(frozen=True)
class Matches:
    """One model's lists, matched against the ground truth."""

    # Shape `(query_count,)`, with 0 where the model has no list.
    list_lengths: Int64Array
    # Shape `(match_count, 4)`, with the columns in `match_kernel`. Grouped by list and sorted by position.
    rows: Int64Array
    slots: Slots
    counts: ScanCounts
    # Over all lists, including those that answer no query.
    max_list_length: int = 0
    # The last position up to which `rows` is complete.
    depth: int = limits.MAX_K
    # The result of `find_rank_gaps`, shape `(query_count,)` or empty.
    rank_gaps: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))


class BatchMatches(NamedTuple):
    """The result of `match_batch` for one batch. The first seven arrays have one row for each list."""

    keys: Int64Array
    # -1 for a list that answers no query.
    query_indices: Int64Array
    statistics: Int32Array
    # Has no rows if all counts are 0, as in most batches.
    anomalies: Int32Array
    # Whether each discriminator has several values in the list, shape `(list_count, discriminator_count)`.
    is_split: BoolArray
    # The result of `compute_rank_masks`, or empty if the gaps are not needed.
    rank_masks: Int64Array
    # The offset of the list's top slots in the scan's `SlotStorage`, or empty if no slots were requested.
    slot_starts: Int64Array
    matches: Int64Array
    # Includes the minimum and maximum order key of the lists' first rows. Empty without order keys.
    first_order_range: Int64Array

    def filter_lists(self, mask: BoolArray) -> BatchMatches:
        """Return the results of the lists selected by `mask`, shape `(list_count,)`."""
        return BatchMatches(
            keys=self.keys[mask],
            query_indices=self.query_indices[mask],
            statistics=self.statistics[mask],
            anomalies=self.anomalies[mask] if len(self.anomalies) else self.anomalies,
            is_split=self.is_split[mask],
            rank_masks=self.rank_masks[mask] if len(self.rank_masks) else self.rank_masks,
            slot_starts=self.slot_starts[mask] if len(self.slot_starts) else self.slot_starts,
            matches=self.matches[np.repeat(mask, self.statistics[:, MATCH_COUNT])],
            first_order_range=self.first_order_range,
        )

    def find_tied_keys(self) -> Int64Array:
        """Return the keys of the lists that have tied rows."""
        return self.keys[np.flatnonzero(self.anomalies[:, normalization.TIED_ROWS])]

    def count_rows(self) -> int:
        """Return the number of rows with an item, including duplicates."""
        return int(self.statistics[:, LENGTH].sum() + self.anomalies[:, normalization.REPEATED_ROWS].sum())


def coalesce_batches(batches: Iterable[BatchMatches]) -> list[BatchMatches]:
    """Concatenate consecutive batches as they arrive, since every later step has a fixed cost for each."""
    return [_concat_batches(group) for group in batched(batches, _BATCHES_TO_COALESCE, strict=False)]


def _concat_batches(batches: Sequence[BatchMatches]) -> BatchMatches:
    if len(batches) == 1:
        return batches[0]
    if any(len(batch.anomalies) for batch in batches):
        batches = [
            batch._replace(anomalies=np.zeros((len(batch.keys), normalization.ANOMALY_COLUMN_COUNT), np.int32))
            if not len(batch.anomalies)
            else batch
            for batch in batches
        ]
    return BatchMatches(*map(np.concatenate, zip(*batches, strict=True)))


def find_duplicate_keys(batches: Sequence[BatchMatches]) -> Int64Array:
    """Return the list keys that occur more than once in `batches`."""
    keys = np.concatenate([batch.keys for batch in batches])
    keys.sort()
    return keys[np.flatnonzero(keys[1:] == keys[:-1])]


def _collect_by_query(
    batches: Sequence[BatchMatches], query_count: int, get_values: Callable[[BatchMatches], Int64Array | Int32Array]
) -> Int64Array:
    """Return the value of each query's list, shape `(query_count,)`, or 0 without a list."""
    # Query index -1 writes to the extra element, which is discarded.
    values = np.zeros(query_count + 1, np.int64)
    for batch in batches:
        values[batch.query_indices] = get_values(batch)
    return values[:-1]


def _collect_rank_gaps(batches: Sequence[BatchMatches], query_count: int) -> Int64Array:
    """Return `Matches.rank_gaps`. A list that repeats a rank has none, since ranks such as 1, 1, 3 lack no row."""
    if not any(len(batch.rank_masks) for batch in batches):
        return np.zeros(0, np.int64)
    masks = np.zeros(query_count + 1, np.int64)
    for batch in batches:
        masks[batch.query_indices] = batch.rank_masks
        masks[batch.query_indices[np.flatnonzero(batch.anomalies[:, normalization.HAS_REPEATED_ORDER])]] = 0
    return find_rank_gaps(masks[:-1])


def merge_batches(
    batches: Sequence[BatchMatches], query_count: int, counts: ScanCounts, slot_codes: Int32Array | None
) -> Matches:
    """Merge one or more batches with distinct list keys. `slot_codes` is None if no slots were requested."""
    max_list_length = max(batch.statistics[:, LENGTH].max(initial=0, where=batch.keys != NO_KEY) for batch in batches)
    list_lengths = _collect_by_query(batches, query_count, lambda batch: batch.statistics[:, LENGTH])
    rank_gaps = _collect_rank_gaps(batches, query_count)
    rows = np.concatenate([batch.matches for batch in batches])
    slots = Slots(np.zeros(0, np.int64), np.zeros(0, np.int32))
    if slot_codes is not None:
        slots = Slots(_collect_by_query(batches, query_count, lambda batch: batch.slot_starts), slot_codes)
    return Matches(list_lengths, rows, slots, counts, int(max_list_length), rank_gaps=rank_gaps)


def compute_scan_counts(batch: BatchMatches, discriminators: Sequence[str], *, has_ranks: bool) -> ScanCounts:
    """Aggregate the statistics and anomalies of a batch. `discriminators` names the columns of `batch.is_split`."""
    match_count = len(batch.matches)
    keyless_rows = 0
    is_keyless = batch.keys == NO_KEY
    if is_keyless.any():
        keyless_rows = batch.filter_lists(is_keyless).count_rows()
        batch = batch.filter_lists(~is_keyless)

    split_lists = Counter[str]()
    for name, is_split in zip(discriminators, batch.is_split.T, strict=True):
        if has_ranks and name != REQUEST_DISCRIMINATOR:
            # Rows with distinct ranks are one list, even if a column records each item's source model or timestamp.
            is_split = is_split[np.flatnonzero(batch.anomalies[:, normalization.HAS_REPEATED_ORDER])]
        split_lists[name] = int(np.count_nonzero(is_split))

    # For a narrow array, einsum is faster than sum(axis=0).
    anomaly_totals = np.einsum("ij->j", batch.anomalies, dtype=np.int64).tolist()
    score_trends = batch.statistics[:, SCORE_TREND]
    return ScanCounts(
        row_count=batch.count_rows(),
        list_count=int(np.count_nonzero(batch.statistics[:, LENGTH])),
        match_count=match_count,
        keyless_rows=keyless_rows,
        empty_slots=anomaly_totals[normalization.EMPTY_SLOTS],
        unordered_rows=anomaly_totals[normalization.UNORDERED_ROWS],
        unordered_ties=anomaly_totals[normalization.UNORDERED_TIES],
        repeated_rows=anomaly_totals[normalization.REPEATED_ROWS],
        tied_rows=anomaly_totals[normalization.TIED_ROWS],
        repeated_order_lists=anomaly_totals[normalization.HAS_REPEATED_ORDER],
        repeated_item_lists=anomaly_totals[normalization.HAS_REPEATED_ITEM],
        lists_with_two_firsts=anomaly_totals[normalization.HAS_TIE_FOR_FIRST] if has_ranks else 0,
        tied_first_lists=anomaly_totals[normalization.HAS_TIE_FOR_FIRST],
        rising_score_lists=int(np.count_nonzero(score_trends > 0)),
        varying_score_lists=int(np.count_nonzero(score_trends)),
        split_lists=split_lists,
    )
