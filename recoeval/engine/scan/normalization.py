"""Kernel helpers that remove the empty slots and duplicate rows of one list, and count its anomalies.

The helpers share `row_table`, a hash table that is never cleared. Its last cell is a counter that exceeds or equals
every value that earlier calls stored, so each call treats cells up to that value as empty.
"""

import numpy as np

from recoeval.compiled import Int32Array, Int64Array, kernel_helper
from recoeval.engine.key_encoder import HASH_MULTIPLIER
from recoeval.engine.scan.ordering import MISSING, OrderArray

# The item key of a row without an item.
EMPTY_SLOT = -1
# The columns of a list's anomaly counts. The last three are flags; `ScanCounts` describes the others.
ANOMALY_COLUMN_COUNT = 8
EMPTY_SLOTS, UNORDERED_ROWS, REPEATED_ROWS, TIED_ROWS, UNORDERED_TIES = range(5)
HAS_TIE_FOR_FIRST, HAS_REPEATED_ORDER, HAS_REPEATED_ITEM = range(5, ANOMALY_COLUMN_COUNT)
# The smallest hash table still fits in the L1 cache, and is so sparse that collisions are rare.
_MIN_TABLE_BITS = 11


@kernel_helper
def compute_table_bits(value_count: int) -> int:
    """Return the base-2 logarithm of the size of a hash table for `value_count` values, at most a quarter full."""
    table_bits = _MIN_TABLE_BITS
    while 1 << table_bits < 4 * value_count:
        table_bits += 1
    return table_bits


@kernel_helper
def is_strictly_sorted(items: Int64Array, order: OrderArray) -> bool:
    """Return whether a list has no empty slot and strictly ascending order keys (or none), as most lists do.

    The loops count violations instead of returning early, so that they are vectorized.
    """
    violation_count = 0
    previous_order = order[:-1]
    next_order = order[1:]
    for row in range(len(items)):
        violation_count += items[row] == EMPTY_SLOT
    for row in range(len(next_order)):
        violation_count += previous_order[row] >= next_order[row]
    return violation_count == 0 and (len(order) == 0 or order[0] != MISSING)


@kernel_helper
def _find_first_equal_rows(left: Int64Array, right: Int64Array, first_rows: Int64Array, row_table: Int64Array) -> int:
    """Write each row's first row with equal `left` and `right` values, and return the number of distinct rows.

    `row_table` is probed linearly, and stores each row plus `base`.
    """
    table_bits = compute_table_bits(len(left))
    mask = (1 << table_bits) - 1
    base = row_table[-1] + 1
    distinct_count = 0
    for row in range(len(left)):
        cell = ((left[row] * HASH_MULTIPLIER + right[row]) * HASH_MULTIPLIER >> 64 - table_bits) & mask
        while row_table[cell] >= base and (
            left[row_table[cell] - base] != left[row] or right[row_table[cell] - base] != right[row]
        ):
            cell = (cell + 1) & mask
        if row_table[cell] < base:
            row_table[cell] = base + row
            distinct_count += 1
        first_rows[row] = row_table[cell] - base
    row_table[-1] += len(left)
    return distinct_count


@kernel_helper
def count_distinct_values(values: Int64Array, first_rows: Int64Array, row_table: Int64Array) -> int:
    """Count the distinct `values`, which are not empty. Sorted ones, as in most lists with ties, need no hashing."""
    previous_values = values[:-1]
    next_values = values[1:]
    rise_count = 0
    fall_count = 0
    for row in range(len(next_values)):
        rise_count += previous_values[row] < next_values[row]
        fall_count += previous_values[row] > next_values[row]
    return _find_first_equal_rows(values, values, first_rows, row_table) if fall_count else rise_count + 1


@kernel_helper
def _are_distinct_small_integers(order: Int64Array, row_table: Int64Array) -> bool:
    """Return whether the order keys are distinct and all index `row_table`, as ranks do. This needs no hashing."""
    minimum = 0
    maximum = 0
    for row in range(len(order)):
        minimum = min(minimum, order[row])
        maximum = max(maximum, order[row])
    if minimum < 0 or maximum >= len(row_table) - 1:
        return False
    generation = row_table[-1] + 1
    duplicate_count = 0
    for row in range(len(order)):
        duplicate_count += row_table[np.uint64(order[row])] == generation
        row_table[np.uint64(order[row])] = generation
    row_table[-1] = generation
    return duplicate_count == 0


@kernel_helper
def normalize_list(
    raw_items: Int64Array,
    raw_order: OrderArray,
    raw_score: Int64Array,
    use_scores: bool,
    row_buffer: Int64Array,
    row_table: Int64Array,
    anomalies: Int32Array,
) -> int:
    """Copy a list to `row_buffer` without its empty slots and duplicate rows, and return its new length.

    Rows are duplicates if their item and order key are equal. The first is kept, with the best score among them.

    Args:
        raw_items: Shape `(row_count,)`.
        raw_order: Shape `(row_count,)`, or empty to use the row order.
        raw_score: Shape `(row_count,)`, or empty.
        use_scores: Whether score keys break ties.
        row_buffer: Shape `(5, max_list_length)`. Its first three rows receive the items, order keys and score keys.
        row_table: Shape `(2**compute_table_bits(max_list_length) + 1,)`.
        anomalies: Receives the list's anomaly counts. Zeroed, shape `(ANOMALY_COLUMN_COUNT,)`.
    """
    items = row_buffer[0]
    order = row_buffer[1]
    score = row_buffer[2]
    first_rows = row_buffer[3]
    length = 0
    # Every row is written, and an empty slot is overwritten by the next row, which avoids a branch.
    for row in range(len(raw_items)):
        items[length] = raw_items[row]
        order[length] = raw_order[row] if len(raw_order) else row
        score[length] = raw_score[row] if len(raw_score) else 0
        length += raw_items[row] != EMPTY_SLOT
    anomalies[EMPTY_SLOTS] = len(raw_items) - length
    if _are_distinct_small_integers(order[:length], row_table):
        return length

    unordered_count = 0
    for row in range(length):
        unordered_count += order[row] == MISSING
    anomalies[UNORDERED_ROWS] = unordered_count
    distinct_order_count = count_distinct_values(order[:length], first_rows, row_table)
    if distinct_order_count == length:
        return length

    anomalies[HAS_REPEATED_ORDER] = 1
    if _find_first_equal_rows(order[:length], items[:length], first_rows, row_table) < length:
        row_count = length
        for row in range(row_count):
            if score[row] != MISSING and not MISSING < score[first_rows[row]] < score[row]:
                score[first_rows[row]] = score[row]
        length = 0
        for row in range(row_count):
            items[length] = items[row]
            order[length] = order[row]
            score[length] = score[row]
            length += first_rows[row] == row
        anomalies[REPEATED_ROWS] = row_count - length

    anomalies[TIED_ROWS] = length - distinct_order_count
    if use_scores and distinct_order_count < length:
        _find_first_equal_rows(order[:length], order[:length], first_rows, row_table)
        for row in range(length):
            anomalies[UNORDERED_TIES] += first_rows[row] != row and min(score[row], score[first_rows[row]]) == MISSING
        anomalies[TIED_ROWS] = length - _find_first_equal_rows(order[:length], score[:length], first_rows, row_table)
    return length
