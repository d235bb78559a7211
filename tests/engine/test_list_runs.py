"""The run-length encoded list keys that spare the scan a second decoding."""

from itertools import count

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import START, get_means

import recoeval
from recoeval.engine.groups import KeyRuns, sizes_to_starts


@given(runs=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 2)), min_size=1), data=st.data())
def test_slice_of_runs_equals_runs_of_slice(runs, data):
    sizes, keys = np.array(runs).T
    row_keys = np.repeat(keys, sizes)
    offset = data.draw(st.integers(0, len(row_keys) - 1))
    row_count = data.draw(st.integers(1, len(row_keys) - offset))
    starts, slice_keys = KeyRuns(sizes_to_starts(sizes), keys).slice_rows(offset, row_count)
    assert starts[0] == 0
    assert np.repeat(slice_keys, np.diff(starts)).tolist() == row_keys[offset : offset + row_count].tolist()
    assert (slice_keys[1:] != slice_keys[:-1]).all()


def write_row_groups(lists):
    lists.write_parquet("lists.parquet", row_group_size=45)
    return "lists.parquet"


def write_delta_commits(lists):
    for rows in lists.iter_slices(100):
        rows.write_delta("lists", mode="append")
    return "lists"


def reorder_on_every_read(lists):
    """Return a lazy query whose row order is unspecified, as after a `group_by`, a `join` or `unique`."""
    offsets = count(7, 7)

    def rotate_rows(rows):
        offset = next(offsets) % max(1, rows.height)
        return pl.concat([rows[offset:], rows[:offset]])

    return lists.lazy().map_batches(rotate_rows)


@pytest.mark.parametrize("write_lists", [write_row_groups, write_delta_commits, reorder_on_every_read])
def test_timed_lists_that_span_batches_keep_their_keys(write_lists):
    request = pl.int_range(700, eager=True) // 7
    lists = pl.DataFrame({"request_id": request, "user": request % 9}).with_columns(
        item=pl.int_range(700), rank=pl.int_range(700) % 7, timestamp=START
    )
    # Request r is clicked at position r % 4 + 1.
    clicks = lists.filter(pl.col("rank") == pl.col("request_id") % 4).drop("rank")
    result = recoeval.evaluate(events=clicks, recs=write_lists(lists), k=7, average="requests")
    assert get_means(result)["mrr"] == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)
