"""One model's hits and slots in one window, after the seen items are dropped from its lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recoeval.compiled import (
    LIST_PREFETCH_DISTANCE,
    BoolArray,
    Int32Array,
    Int64Array,
    OutputArray,
    kernel,
    kernel_helper,
    prefetch_range,
)
from recoeval.engine.ground_truth import GroundTruth, WindowLabels
from recoeval.engine.groups import sizes_to_starts
from recoeval.engine.scan.match_kernel import DOUBLED_TIED_POSITION, PAIR, POSITION, QUERY
from recoeval.engine.scan.matches import Matches, Slots

_SLOTS_PER_CHUNK = 500_000


class Hits(NamedTuple):
    """The first occurrence of each positive in each list, grouped by list and sorted by position.

    All arrays have shape `(hit_count,)`.
    """

    query_index: Int64Array
    pair_index: Int64Array
    # 1-based.
    position: Int64Array
    # Twice the mean position of the slots that tie with the hit, including itself. Doubling keeps it an integer.
    doubled_tied_position: Int64Array
    # The number of distinct judged negatives ranked above the hit.
    negatives_above: Int64Array


@kernel_helper
def _is_dropped(is_seen: BoolArray, anchor_pairs: Int64Array, query: int, pair: int) -> bool:
    """Return whether `pair` is a seen item or the anchor of `query`. Either array may be empty."""
    return bool((len(is_seen) > 0 and is_seen[pair]) or (len(anchor_pairs) > 0 and anchor_pairs[query] == pair))


@kernel
def _extract_hits(
    matches: Int64Array,
    is_positive: BoolArray,
    is_seen: BoolArray,
    is_negative: BoolArray,
    anchor_pairs: Int64Array,
    max_pair_count: int,
    hits: OutputArray,
    positions: OutputArray,
) -> tuple[int, int]:
    """Select the matches that are hits, in one pass that shifts positions up past each seen item or anchor.

    Args:
        matches: `Matches.rows`, shape `(match_count, 4)`.
        is_positive: Shape `(pair_count,)`.
        is_seen: The pairs to drop, shape `(pair_count,)`, or empty.
        is_negative: Shape `(pair_count,)`, or empty.
        anchor_pairs: The pair to drop from each query's list, shape `(query_count,)`, or empty.
        max_pair_count: The largest number of pairs of a query.
        hits: Receives the fields of `Hits`, shape `(5, match_count)`.
        positions: Zeroed, shape `(match_count,)`. Receives the shifted position of each match that is not dropped.

    Returns:
        The number of hits, and the number of slots that repeat a positive.
    """
    # One more than the last query that matched each cell. A query's pairs are consecutive, so they differ in low bits.
    cell_count = 1
    while cell_count < max_pair_count:
        cell_count *= 2
    last_queries = np.zeros(cell_count, np.int32)
    drops_pairs = len(is_seen) > 0 or len(anchor_pairs) > 0
    hit_count = 0
    repeated_hit_count = 0
    dropped_count = 0
    negative_count = 0
    tie_end = 0
    doubled_tie_shift = 0
    previous_query = -1
    for match in range(len(matches)):
        query = matches[match, QUERY]
        pair = matches[match, PAIR]
        doubled_tied_position = matches[match, DOUBLED_TIED_POSITION]
        if query != previous_query:
            previous_query = query
            dropped_count = 0
            negative_count = 0
        if drops_pairs and match >= tie_end:
            # A dropped slot above a tie group shifts the group's mean position by 1, and one inside it by 1/2.
            tie_end = match
            doubled_tie_shift = 2 * dropped_count
            while (
                tie_end < len(matches)
                and matches[tie_end, DOUBLED_TIED_POSITION] == doubled_tied_position
                and matches[tie_end, QUERY] == query
            ):
                doubled_tie_shift += _is_dropped(is_seen, anchor_pairs, query, matches[tie_end, PAIR])
                tie_end += 1
        if _is_dropped(is_seen, anchor_pairs, query, pair):
            dropped_count += 1
            continue
        positions[match] = matches[match, POSITION] - dropped_count
        cell = pair & (cell_count - 1)
        if last_queries[cell] == query + 1:
            repeated_hit_count += is_positive[pair]
        elif is_positive[pair]:
            hits[0, hit_count] = query
            hits[1, hit_count] = pair
            hits[2, hit_count] = positions[match]
            hits[3, hit_count] = doubled_tied_position - doubled_tie_shift
            hits[4, hit_count] = negative_count
            hit_count += 1
        elif len(is_negative):
            negative_count += is_negative[pair]
        last_queries[cell] = query + 1
    return hit_count, repeated_hit_count


@kernel
def _gather_top_slots(
    query_indices: Int64Array,
    lengths: Int64Array,
    starts: Int64Array,
    codes: Int32Array,
    dropped_starts: Int64Array,
    dropped_positions: Int64Array,
    top_codes: OutputArray,
) -> None:
    """Concatenate the first `lengths[i]` remaining slots of each query `query_indices[i]` in `top_codes`.

    The slots between two dropped positions are copied as one span, which the compiler vectorizes. `starts` and `codes`
    are the fields of `Slots`, and the next two arguments those of `DroppedSlots`.
    """
    target_offset = 0
    for list_index in range(len(query_indices)):
        upcoming_list = min(list_index + LIST_PREFETCH_DISTANCE, len(query_indices) - 1)
        prefetch_range(codes, starts[query_indices[upcoming_list]], lengths[upcoming_list])
        query = query_indices[list_index]
        list_codes = codes[starts[query] :]
        source_offset = 0
        next_dropped = dropped_starts[query] if len(dropped_positions) else 0
        end_dropped = dropped_starts[query + 1] if len(dropped_positions) else 0
        target_end = target_offset + lengths[list_index]
        while target_offset < target_end:
            span_length = target_end - target_offset
            if next_dropped < end_dropped:
                span_length = min(span_length, dropped_positions[next_dropped] - 1 - source_offset)
            target = top_codes[target_offset : target_offset + span_length]
            source = list_codes[source_offset : source_offset + span_length]
            for slot in range(span_length):
                target[slot] = source[slot]
            target_offset += span_length
            source_offset += span_length + 1
            next_dropped += 1


class SlotChunk(NamedTuple):
    """The top slots of the lists of several queries."""

    # Shape `(list_count,)`.
    query_indices: Int64Array
    # Shape `(list_count + 1,)`.
    starts: Int64Array
    # Item codes, shape `(slot_count,)`.
    codes: Int32Array


class DroppedSlots(NamedTuple):
    """The slots that hold seen items. Both arrays are empty if seen items are kept or no slots are stored."""

    # Shape `(query_count + 1,)`.
    starts: Int64Array
    # Positions in the original lists, ascending for each query.
    positions: Int64Array


@dataclass(frozen=True)
class WindowHits:
    """One model's lists, labelled with the ground truth of one window."""

    hits: Hits
    # Both of shape `(query_count,)`. The lengths exclude dropped slots.
    has_list: BoolArray
    list_lengths: Int64Array
    repeated_hit_count: int
    # The query index and the position of each slot with a relevance judgment. Empty unless a metric reads them.
    judged: tuple[Int64Array, Int64Array]
    slots: Slots
    dropped_slots: DroppedSlots
    # The last position up to which the hits are known.
    depth: int

    @classmethod
    def from_matches(cls, matches: Matches, ground_truth: GroundTruth, labels: WindowLabels) -> WindowHits:
        """Apply `labels`, one window of `ground_truth`, to a model's `matches`."""
        rows = matches.rows
        empty = np.zeros(0, np.int64)
        anchor_pairs = empty if ground_truth.anchors is None else ground_truth.anchors.pair_indices
        hits = np.empty((len(Hits._fields), len(rows)), np.int64)
        positions = np.zeros(len(rows), np.int64)
        hit_count, repeated_hit_count = _extract_hits(
            rows,
            labels.is_positive,
            labels.is_seen,
            labels.is_negative,
            anchor_pairs,
            ground_truth.max_pair_count,
            hits,
            positions,
        )
        judged = (empty, empty)
        if len(labels.is_judged):
            is_judged = labels.is_judged[rows[:, PAIR]] & (positions > 0)
            judged = (rows[is_judged, QUERY], positions[is_judged])
        list_lengths = matches.list_lengths
        dropped_slots = DroppedSlots(empty, empty)
        if (len(labels.is_seen) or len(anchor_pairs)) and not positions.all():
            is_dropped = positions == 0
            dropped_queries = rows[is_dropped, QUERY]
            dropped_counts = np.bincount(dropped_queries, minlength=len(ground_truth))
            list_lengths = list_lengths - dropped_counts
            if len(matches.slots.codes):
                dropped_positions = rows[is_dropped, POSITION][np.argsort(dropped_queries, kind="stable")]
                dropped_slots = DroppedSlots(sizes_to_starts(dropped_counts), dropped_positions)
        return cls(
            hits=Hits(*hits[:, :hit_count]),
            has_list=matches.list_lengths > 0,
            list_lengths=list_lengths,
            repeated_hit_count=int(repeated_hit_count),
            judged=judged,
            slots=matches.slots,
            dropped_slots=dropped_slots,
            depth=matches.depth,
        )

    def get_top_slots(self, query_indices: Int64Array, k: int | None) -> SlotChunk:
        """Return the first `k` slots of these queries' lists, or all slots if `k` is None."""
        lengths = self._get_truncated_lengths(query_indices, k)
        starts = sizes_to_starts(lengths)
        codes = np.empty(starts[-1], np.int32)
        _gather_top_slots(query_indices, lengths, *self.slots, *self.dropped_slots, codes)
        return SlotChunk(query_indices, starts, codes)

    def iter_query_slices(self, query_indices: Int64Array, k: int | None) -> Iterator[slice]:
        """Yield slices of `query_indices` with about `_SLOTS_PER_CHUNK` top-`k` slots each, to bound the memory."""
        slot_ends = np.cumsum(self._get_truncated_lengths(query_indices, k))
        start = 0
        while start < len(query_indices):
            end = int(np.searchsorted(slot_ends, slot_ends[start] + _SLOTS_PER_CHUNK, side="right"))
            yield slice(start, end)
            start = end

    def count_slots(self, query_indices: Int64Array, k: int | None, is_counted: BoolArray) -> int:
        """Count the top-`k` slots of these queries' lists whose item is in `is_counted`, shape `(item_count,)`."""
        return sum(
            int(np.count_nonzero(is_counted[self.get_top_slots(query_indices[query_slice], k).codes]))
            for query_slice in self.iter_query_slices(query_indices, k)
        )

    def _get_truncated_lengths(self, query_indices: Int64Array, k: int | None) -> Int64Array:
        lengths = self.list_lengths[query_indices]
        return lengths if k is None else np.minimum(lengths, k)
