from itertools import accumulate, groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recoeval.engine.groups import (
    append_to_buffer,
    build_distinct_pairs,
    count_selected_values,
    expand_ranges,
    find_run_starts,
    number_distinct_groups,
    number_occurrences,
    sort_by_group,
)

GROUP_COUNT = 5
GROUPS = st.integers(0, GROUP_COUNT - 1)


@given(groups=st.lists(GROUPS))
def test_sort_by_group_equals_stable_argsort(both_kernel_modes, groups):
    starts, sorted_rows = sort_by_group(np.array(groups, np.int64), GROUP_COUNT)
    assert sorted_rows.tolist() == np.argsort(groups, kind="stable").tolist()
    assert np.diff(starts).tolist() == [groups.count(group) for group in range(GROUP_COUNT)]


@given(groups=st.lists(GROUPS))
def test_number_occurrences_counts_within_group(both_kernel_modes, groups):
    expected = [groups[: row + 1].count(group) for row, group in enumerate(groups)]
    assert number_occurrences(np.array(groups, np.int64), GROUP_COUNT).tolist() == expected


@given(groups=st.lists(GROUPS))
def test_number_distinct_groups_equals_numpy_unique(both_kernel_modes, groups):
    group_indices = np.array(groups, np.int64)
    expected = np.unique(group_indices, return_inverse=True)
    assert list(map(list, number_distinct_groups(group_indices, GROUP_COUNT))) == list(map(list, expected))


def test_count_selected_values_pads_to_the_maximum(both_kernel_modes):
    counts = count_selected_values(np.array([2, 0, 2, 3]), np.array([True, True, True, False]))
    assert counts.tolist() == [1, 0, 2, 0]


@given(ranges=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4))))
def test_expand_ranges_concatenates_ranges(both_kernel_modes, ranges):
    starts, lengths = np.array(ranges, np.int64).reshape(-1, 2).T
    expected = [(index, start + offset) for index, (start, length) in enumerate(ranges) for offset in range(length)]
    assert list(zip(*expand_ranges(starts, starts + lengths), strict=True)) == expected


@given(events=st.lists(st.tuples(GROUPS, st.integers(-3, 3))))
def test_build_distinct_pairs_maps_each_event_to_its_pair(both_kernel_modes, events):
    groups, items = np.array(events, np.int64).reshape(-1, 2).T
    pairs, pair_indices = build_distinct_pairs(groups, np.array_split(items, 3), GROUP_COUNT, numbered=True)
    pair_groups = np.repeat(np.arange(GROUP_COUNT), np.diff(pairs.starts))
    assert len(pairs.items) == len(set(events))
    assert list(zip(pair_groups[pair_indices], pairs.items[pair_indices], strict=True)) == events


@given(chunks=st.lists(st.lists(st.integers(0, 9))), capacity=st.integers(0, 5))
def test_append_to_buffer_keeps_earlier_values(chunks, capacity):
    buffer, expected = np.empty(capacity, np.int64), []
    for chunk in chunks:
        buffer = append_to_buffer(buffer, len(expected), np.array(chunk, np.int64))
        expected += chunk
    assert buffer[: len(expected)].tolist() == expected


@given(rows=st.lists(st.tuples(st.sampled_from([0, -(2**63)]), st.integers(0, 1))))
def test_a_run_ends_where_any_column_changes(both_kernel_modes, rows):
    run_sizes = [len(list(run)) for _, run in groupby(rows)]
    assert find_run_starts(*np.array(rows, np.int64).reshape(-1, 2).T).tolist() == [*accumulate(run_sizes, initial=0)]
