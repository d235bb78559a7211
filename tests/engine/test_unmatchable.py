"""Slots whose ids cannot match the events are left out of the comparison under `unequal_coverage`."""

import numpy as np
import polars as pl
import pytest
from support import START, build_recommendations

import recoeval
from recoeval.engine.unmatchable import compute_id_formats, estimate_min_unknown_length, select_sample_queries

OPTIONS = {"generated_at": START, "window": "1d", "k": 5, "metrics": "recall"}
USER, ITEM = pl.col("user"), pl.col("item")
# User u's positive is item u % 10. It is at position u % 10 + 1 of a list of all ten items.
EVENTS = pl.DataFrame({"user": range(40)}).with_columns(item=USER % 10, time=START)
LISTS = build_recommendations({user: list(range(10)) for user in range(40)})


def compare_under_equal_coverage(old, **options):
    result = recoeval.compare(events=EVENTS, recs={"old": old, "new": LISTS}, **OPTIONS | options)
    return result.sensitivity.filter(code="unequal_coverage", metric="recall").select("users", "value", "diff").rows()


@pytest.mark.parametrize("shards", [None, 3])
def test_lists_in_another_namespace_count_as_unserved(shards):
    old = LISTS.with_columns(item=ITEM + 100 * (USER % 10 < 2))
    assert compare_under_equal_coverage(old, shards=shards) == [(32, pytest.approx(3 / 8), 0)]


def test_slots_in_another_format_are_removed_from_both_lists():
    old = LISTS.with_columns(item=pl.when(ITEM < 2).then(pl.format("sku-{}", ITEM)).otherwise(ITEM.cast(pl.String)))
    assert compare_under_equal_coverage(old) == [(40, pytest.approx(3 / 10), 0)]


def test_items_table_makes_items_known():
    old = LISTS.with_columns(item=ITEM + 100 * (USER < 20))
    assert compare_under_equal_coverage(old, items=pl.DataFrame({"item": range(200)})) == []


def test_unknown_lists_count_if_event_log_lacks_most_items():
    old = LISTS.with_columns(item=ITEM + 100 * ((USER < 20) | (ITEM > 1)))
    assert compare_under_equal_coverage(old) == []


def test_id_formats_ignore_length_and_order_of_characters():
    formats = compute_id_formats(pl.Series(["a1", "22bc", "A1", "a-1", "a_1", "1", "ab"]))
    assert formats[0] == formats[1]
    assert formats.n_unique() == 6


def test_min_unknown_length_follows_known_share_of_other_lists():
    is_known = np.array([True, True, True, False, False, False, False, False])
    # The first list has 2 known slots in 3 + 1 after its first known one, and 0.5 ** 6.64 is 0.01.
    assert estimate_min_unknown_length(np.array([0, 4, 8]), pl.Series(range(8)), is_known) == pytest.approx(
        6.64, abs=0.01
    )


def test_min_unknown_length_counts_repeated_list_once():
    starts, items = np.arange(0, 101, 2), pl.Series([1, 2] * 50)
    assert estimate_min_unknown_length(starts, items, np.ones(100, np.bool_)) == pytest.approx(6.64, abs=0.01)


@pytest.mark.parametrize("period", [2, 10, 100])
def test_sample_covers_every_residue_of_query_indices(period):
    assert len(np.unique(select_sample_queries(200_000, 2_000) % period)) == period


def test_list_of_unknown_items_is_left_out_even_if_it_hits():
    """Users 0 to 7 have rare items. Only user 0's list has a known one, which is that user's own positive."""
    old = LISTS.with_columns(item=ITEM + 100 * ((USER < 8) & ((USER > 0) | (ITEM > 0))))
    assert compare_under_equal_coverage(old) == [(32, pytest.approx(15 / 32), 0)]
