import polars as pl
import pytest
from support import build_recommendations

from recoeval.decision.popularity_leak import check_popularity_leak, find_common_list

# Item 1 is a lasting bestseller, item 2 rose in the last day, and item 3 is released in the window.
HISTORY = pl.DataFrame({"item": [1, 4, 1, 2], "age": [512.0, 512.0, 16.0, 16.0], "users": [900, 800, 30, 40]})
WINDOW = pl.DataFrame({"item": [1, 2, 3, 4], "users": [200, 300, 900, 10]})


def is_doubted(common_list, window=WINDOW, history=HISTORY):
    return any(check_popularity_leak("new", pl.Series(common_list), ["old"], window, history))


@pytest.mark.parametrize(
    ("common_list", "expected"), [([3, 2], True), ([3, 1], True), ([2, 1], False), ([1, 4], False)]
)
def test_only_lists_beyond_earlier_popularity_are_doubted(common_list, expected):
    assert is_doubted(common_list) == expected


def test_best_list_of_window_is_not_doubted_if_recent_popularity_predicts_it():
    assert not is_doubted([2, 1], WINDOW.remove(item=3))


def test_gain_within_sampling_noise_is_not_doubted():
    assert not is_doubted([3, 2], WINDOW.with_columns(pl.col("users") // 100))


def test_history_of_other_items_is_no_reference():
    assert not is_doubted([3, 2], history=HISTORY.with_columns(pl.col("item") + 10))


def test_common_list_exists_only_if_ten_items_fill_most_slots():
    def find_list(lists):
        return find_common_list(build_recommendations(lists).rename({"rank": "position"}))

    assert find_list({user: [7, 3, 100 + user] for user in range(50)}).to_list()[:2] == [7, 3]
    assert find_list({user: [7, 200 + user, 100 + user] for user in range(50)}) is None
