import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recoeval.engine.scan.match_kernel import LENGTH, match_batch
from recoeval.engine.scan.normalization import EMPTY_SLOT

POSITIVES = [2, 10, -3, 100]
ROWS = st.tuples(st.sampled_from([*POSITIVES, EMPTY_SLOT, 1, 9, -20]), st.integers(-1, 3), st.integers(0, 2))


def build_array(values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("store_slots", [False, True])
@given(rows=st.lists(ROWS, max_size=20))
def test_match_batch_orders_by_rank_then_score_then_descending_id_text(both_kernel_modes, store_slots, rows):
    best_scores = {}
    for item, rank, score in rows:
        if item != EMPTY_SLOT:
            best_scores[item, rank] = min(score, best_scores.get((item, rank), score))
    slots = sorted(best_scores, key=lambda slot: str(slot[0]), reverse=True)
    slots.sort(key=lambda slot: (slot[1], best_scores[slot]))
    tie_keys = [(rank, best_scores[item, rank]) for item, rank in slots]
    expected_matches = [
        [0, POSITIVES.index(item), index + 1, 2 * tie_keys.index(tie_key) + tie_keys.count(tie_key) + 1]
        for index, ((item, _), tie_key) in enumerate(zip(slots, tie_keys, strict=True))
        if item in POSITIVES
    ]

    statistics, _, matches, slot_items = match_batch(
        build_array([0, len(rows)]),
        build_array([0]),
        *build_array(rows).reshape(-1, 3).T,
        True,
        False,
        build_array([0, len(POSITIVES)]),
        build_array(POSITIVES),
        build_array([5] if store_slots else []),
        build_array([]),
        np.zeros(0, np.uint8),
    )
    assert statistics[0, LENGTH] == len(slots)
    assert matches.tolist() == expected_matches
    assert slot_items.tolist() == ([item for item, _ in slots[:5]] if store_slots else [])
