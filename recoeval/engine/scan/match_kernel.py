"""The kernel that matches complete lists against the ground truth.

A match is a slot whose item forms a ground-truth pair with the list's query. `ordering` defines the order of a list's
rows, and `normalization` the treatment of empty slots and duplicates.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recoeval.compiled import LIST_PREFETCH_DISTANCE, Int32Array, Int64Array, kernel, kernel_helper, prefetch_element
from recoeval.engine.key_encoder import HASH_MULTIPLIER
from recoeval.engine.scan.normalization import (
    ANOMALY_COLUMN_COUNT,
    HAS_REPEATED_ITEM,
    HAS_TIE_FOR_FIRST,
    TIED_ROWS,
    compute_table_bits,
    count_distinct_values,
    is_strictly_sorted,
    normalize_list,
)
from recoeval.engine.scan.ordering import (
    ItemTexts,
    OrderArray,
    compute_doubled_tied_positions,
    compute_score_trend,
    has_tie_for_first,
    rank_matches_by_counting,
    sort_list,
)

ArrayTuple = tuple[NDArray[Any], ...]
# The columns of a match: query index, pair index, 1-based position, and twice the mean position of its tie group.
MATCH_COLUMN_COUNT = 4
QUERY, PAIR, POSITION, DOUBLED_TIED_POSITION = range(MATCH_COLUMN_COUNT)
# The columns of a list's statistics: length, matches, stored top slots, and the result of `compute_score_trend`.
STATISTIC_COLUMN_COUNT = 4
LENGTH, MATCH_COUNT, SLOT_COUNT, SCORE_TREND = range(STATISTIC_COLUMN_COUNT)
# Up to this many matches, counting the rows before each is faster than sorting the list.
_MAX_MATCHES_TO_COUNT = 48
_LOW_BITS_MASK = np.int64(2**62 - 1)


@kernel_helper
def _find_matches(
    items: Int64Array,
    pair_items: Int64Array,
    first_pair: int,
    end_pair: int,
    pair_table: Int32Array,
    pair_indices: Int64Array,
    match_rows: Int64Array,
) -> int:
    """Hash-join a list's `items` with `pair_items[first_pair:end_pair]`, and return the number of matches.

    Each match's pair index and row are written to `pair_indices` and `match_rows`, in row order. `pair_table` stores
    pair indices, with linear probing. It is never cleared: other queries' entries are out of range, and count as empty.
    """
    if first_pair == end_pair:
        return 0
    table_bits = compute_table_bits(end_pair - first_pair)
    mask = (1 << table_bits) - 1
    for pair in range(first_pair, end_pair):
        cell = (pair_items[pair] * HASH_MULTIPLIER >> 64 - table_bits) & mask
        while first_pair <= pair_table[cell] < end_pair and pair_table[cell] != pair:
            cell = (cell + 1) & mask
        pair_table[cell] = pair
    match_count = 0
    for row in range(len(items)):
        cell = (items[row] * HASH_MULTIPLIER >> 64 - table_bits) & mask
        # Most rows stop here. The unsigned index needs no sign check, and the mask makes a negative difference large,
        # so that one comparison tests both bounds.
        if (pair_table[np.uint64(cell)] - first_pair) & _LOW_BITS_MASK >= end_pair - first_pair:
            continue
        while first_pair <= pair_table[cell] < end_pair:
            if pair_items[pair_table[cell]] == items[row]:
                pair_indices[match_count] = pair_table[cell]
                match_rows[match_count] = row
                match_count += 1
                break
            cell = (cell + 1) & mask
    return match_count


@kernel_helper
def _match_lists(
    lists: ArrayTuple,
    ground_truth: ArrayTuple,
    use_scores: bool,
    finds_repeated_items: bool,
    item_texts: ItemTexts,
    buffers: ArrayTuple,
    outputs: ArrayTuple,
) -> tuple[int, int]:
    """Run the main loop of `match_batch`, and return the numbers of matches and top slots written to `outputs`.

    This is a separate helper so that the slices in the loop need no reference counting.
    """
    starts, query_indices, items, order, score = lists
    first_pairs, end_pairs, pair_items, list_depths = ground_truth
    row_buffer, match_buffer, pair_table, row_table = buffers
    statistics, anomalies, matches, slot_items = outputs
    pair_indices = match_buffer[0]
    match_rows = match_buffer[1]
    doubled_positions = match_buffer[2]
    match_offset = 0
    slot_offset = 0
    for list_index in range(len(query_indices)):
        upcoming_list = min(list_index + LIST_PREFETCH_DISTANCE, len(query_indices) - 1)
        prefetch_element(pair_items, first_pairs[upcoming_list])
        prefetch_element(pair_items, end_pairs[upcoming_list] - 1)
        start = starts[list_index]
        end = starts[list_index + 1]
        length = end - start
        list_items = items[start:end]
        list_score = score[start:end]
        # A sorted list is read in place, and needs no order keys.
        list_order = row_buffer[1][:0]
        is_sorted = is_strictly_sorted(list_items, order[start:end])
        if not is_sorted:
            length = normalize_list(
                list_items, order[start:end], list_score, use_scores, row_buffer, row_table, anomalies[list_index]
            )
            list_items = row_buffer[0][:length]
            list_order = row_buffer[1][:length]
            list_score = row_buffer[2][:length]
            if anomalies[list_index, TIED_ROWS] > 0:
                anomalies[list_index, HAS_TIE_FOR_FIRST] = has_tie_for_first(list_order, list_score, use_scores)
        if finds_repeated_items and length:
            anomalies[list_index, HAS_REPEATED_ITEM] = (
                count_distinct_values(list_items, row_buffer[3], row_table) < length
            )
        statistics[list_index, LENGTH] = length
        if len(score) and length:
            statistics[list_index, SCORE_TREND] = compute_score_trend(list_order, list_score)

        query = query_indices[list_index]
        if query < 0:
            continue
        slot_count = min(length, list_depths[list_index])
        first_pair = first_pairs[list_index]
        end_pair = end_pairs[list_index]
        match_count = _find_matches(list_items, pair_items, first_pair, end_pair, pair_table, pair_indices, match_rows)
        if not is_sorted and (slot_count or match_count > _MAX_MATCHES_TO_COUNT):
            sort_list(row_buffer, length, use_scores, item_texts)
            _find_matches(list_items, pair_items, first_pair, end_pair, pair_table, pair_indices, match_rows)
            compute_doubled_tied_positions(
                list_order, list_score, use_scores, match_rows[:match_count], doubled_positions
            )
        elif not is_sorted:
            rank_matches_by_counting(row_buffer, length, use_scores, item_texts, match_buffer, match_count)

        for match in range(match_count):
            position = match_rows[match] + 1
            matches[match_offset, QUERY] = query
            matches[match_offset, PAIR] = pair_indices[match]
            matches[match_offset, POSITION] = position
            matches[match_offset, DOUBLED_TIED_POSITION] = 2 * position if is_sorted else doubled_positions[match]
            match_offset += 1
        for slot in range(slot_count):
            slot_items[slot_offset + slot] = list_items[slot]
        slot_offset += slot_count
        statistics[list_index, MATCH_COUNT] = match_count
        statistics[list_index, SLOT_COUNT] = slot_count
    return match_offset, slot_offset


@kernel
def match_batch(
    starts: Int64Array,
    query_indices: Int64Array,
    items: Int64Array,
    order: OrderArray,
    score: Int64Array,
    use_scores: bool,
    finds_repeated_items: bool,
    pair_starts: Int64Array,
    pair_items: Int64Array,
    slot_depths: Int64Array,
    text_starts: Int64Array,
    text_bytes: NDArray[np.uint8],
) -> tuple[Int32Array, Int32Array, Int64Array, Int64Array]:
    """Find the matches and top slots of each list in a batch.

    Each list is normalized if necessary and hash-joined with its query's pairs. An unsorted list is sorted only if its
    top slots are needed or it has many matches; otherwise only the matches are ranked.

    Args:
        starts: The first row of each list and the end of the last, shape `(list_count + 1,)`.
        query_indices: The query of each list, shape `(list_count,)`. A list with -1 is only counted.
        items: Item keys, shape `(row_count,)`.
        order: Order keys, shape `(row_count,)`, or empty to use the row order.
        score: Score keys, shape `(row_count,)`, or empty.
        use_scores: Whether score keys break ties between order keys.
        finds_repeated_items: Whether to set `HAS_REPEATED_ITEM`, which takes a further hash of every row.
        pair_starts: `Pairs.starts`, shape `(query_count + 1,)`.
        pair_items: `Pairs.items`, shape `(pair_count,)`.
        slot_depths: The number of top slots to return for each query, shape `(query_count,)`, or empty for none.
        text_starts: The first array of `ItemTexts`.
        text_bytes: The second array of `ItemTexts`.

    Returns:
        The statistics, shape `(list_count, STATISTIC_COLUMN_COUNT)`; the anomaly counts, shape
        `(list_count, ANOMALY_COLUMN_COUNT)`; the matches, shape `(match_count, MATCH_COLUMN_COUNT)`; and the item keys
        of the top slots, shape `(slot_count,)`. The last two are sorted by list and position.
    """
    list_count = len(query_indices)
    max_list_length = 1
    max_pair_count = 0
    first_pairs = np.zeros(list_count, np.int64)
    end_pairs = np.zeros(list_count, np.int64)
    list_depths = np.zeros(list_count, np.int64)
    # These random reads have a separate loop, so that their cache misses overlap.
    for list_index in range(list_count):
        max_list_length = max(max_list_length, starts[list_index + 1] - starts[list_index])
        query = query_indices[list_index]
        if query >= 0:
            first_pairs[list_index] = pair_starts[query]
            end_pairs[list_index] = pair_starts[query + 1]
            list_depths[list_index] = slot_depths[query] if len(slot_depths) else 0
            max_pair_count = max(max_pair_count, end_pairs[list_index] - first_pairs[list_index])

    pair_table = np.full(1 << compute_table_bits(max_pair_count), -1, np.int32)
    row_table = np.zeros((1 << compute_table_bits(max_list_length)) + 1, np.int64)
    row_buffer = np.empty((5, max_list_length), np.int64)
    match_buffer = np.empty((3, max_list_length), np.int64)
    statistics = np.zeros((list_count, STATISTIC_COLUMN_COUNT), np.int32)
    anomalies = np.zeros((list_count, ANOMALY_COLUMN_COUNT), np.int32)
    matches = np.empty((len(items), MATCH_COLUMN_COUNT), np.int64)
    slot_items = np.empty(len(items) if len(slot_depths) else 0, np.int64)

    match_count, slot_count = _match_lists(
        (starts, query_indices, items, order, score),
        (first_pairs, end_pairs, pair_items, list_depths),
        use_scores,
        finds_repeated_items,
        (text_starts, text_bytes),
        (row_buffer, match_buffer, pair_table, row_table),
        (statistics, anomalies, matches, slot_items),
    )
    # The copy releases the unused part of `matches`.
    return statistics, anomalies, matches[:match_count].copy(), slot_items[:slot_count]
