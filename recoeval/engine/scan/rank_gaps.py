"""Finds the positions that a list lacks although its ranks continue after them, as when rows were lost.

Only a rank that many lists have can be missing, so ranks may start at any number, rise in any step or number all rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recoeval.compiled import Int64Array, kernel
from recoeval.engine.scan.normalization import EMPTY_SLOT

# A set of ranks is a bit mask in one integer. All ranks from this one on share the last bit.
_MAX_RANK_BIT = 62
# A rank is a position if at least this share of the lists has it.
_MIN_LIST_SHARE = 0.1
# Rows are lost independently, whereas a filter of seen items takes many from some lists and none from others. Over the
# first positions, the variance of a list's gap count is then larger than the sum of the positions' variances. On
# MovieTweetings, that ratio is below 1.1 for lost rows and above 1.5 for such a filter.
_DISPERSION_DEPTH = 5
_MAX_DISPERSION = 1.3


@kernel
def compute_rank_masks(starts: Int64Array, items: Int64Array, ranks: NDArray[Any]) -> Int64Array:
    """Return the set of ranks at which each list has an item, shape `(list_count,)`.

    `starts` delimits the lists, shape `(list_count + 1,)`. `items` and `ranks` have shape `(row_count,)`.
    """
    masks = np.empty(len(starts) - 1, np.int64)
    for list_index in range(len(masks)):
        list_items = items[starts[list_index] : starts[list_index + 1]]
        list_ranks = ranks[starts[list_index] : starts[list_index + 1]]
        mask = 0
        for row in range(len(list_items)):
            mask |= int(list_items[row] != EMPTY_SLOT) << int(min(max(list_ranks[row], 0), _MAX_RANK_BIT))
        masks[list_index] = mask
    return masks


def find_rank_gaps(rank_masks: Int64Array) -> Int64Array:
    """Return the set of 0-based positions that each list lacks before its last rank.

    The array is empty if no list lacks one, or if the gaps look like the result of a filter of seen items.
    """
    missing_ranks = np.bitwise_or.reduce(rank_masks) & ~rank_masks
    first_missing_ranks = missing_ranks & -missing_ranks
    if not ((first_missing_ranks > 0) & (first_missing_ranks < rank_masks)).any():
        return np.zeros(0, np.int64)
    min_list_count = max(2, _MIN_LIST_SHARE * np.count_nonzero(rank_masks))
    ranks = [rank for rank in range(_MAX_RANK_BIT) if np.count_nonzero(rank_masks & 1 << rank) >= min_list_count]
    gaps = np.zeros_like(rank_masks)
    for position, rank in enumerate(ranks):
        gaps |= (missing_ranks >> rank & (rank_masks >> rank > 0)) << position
    return gaps if gaps.any() and _are_independent(gaps[rank_masks > 0]) else gaps[:0]


def _are_independent(gaps: Int64Array) -> bool:
    position_variance_sum = sum(np.var(gaps >> position & 1) for position in range(_DISPERSION_DEPTH))
    return bool(np.var(count_gaps(gaps, _DISPERSION_DEPTH)) <= _MAX_DISPERSION * position_variance_sum)


def count_gaps(gaps: Int64Array, positions: Int64Array | int) -> Int64Array:
    """Return how many members of each set in `gaps` are among the first `positions` slots of a list."""
    return np.bitwise_count(gaps & (1 << np.minimum(positions, _MAX_RANK_BIT)) - 1).astype(np.int64)
