import numpy as np
import pytest
from history_simulation import Store

from recoeval.statistics.drift import find_moves
from recoeval.statistics.seasonality import compute_weekday_factors

STORES = [
    Store(run_count, window_days, source)
    for run_count in (14, 30, 90)
    for window_days, source in ((1, "events"), (7, "events"), (7, "model"))
]
SERIES_COUNT = 100


def list_moves(values, sign=1):
    moves, _ = find_moves(np.array(values), 0.01, 1, sign)
    return [(move.first, move.last, move.direction) for move in moves]


@pytest.mark.parametrize("store", STORES, ids=str)
@pytest.mark.parametrize(("depth", "length"), [(0.76, 7), (0.43, 56)])
def test_large_fall_is_detected_at_every_position(store, depth, length):
    assert store.measure_detection(np.random.default_rng(0), depth, length, repetitions=1).all()


@pytest.mark.parametrize("store", STORES, ids=str)
def test_stable_series_is_rarely_flagged(store):
    flagged_share, closed_share = store.measure_false_alarms(np.random.default_rng(1), SERIES_COUNT)
    assert flagged_share <= 0.01
    assert closed_share <= 0.02


@pytest.mark.parametrize(("run_count", "window_days"), [(90, 1), (30, 7)])
def test_noise_is_estimated_if_std_error_understates_it(run_count, window_days):
    store = Store(run_count, window_days, noise=0.04, std_error=0.002)
    flagged_share, _ = store.measure_false_alarms(np.random.default_rng(2), SERIES_COUNT // 2)
    assert flagged_share <= 0.04


@pytest.mark.parametrize("window_days", [1, 7])
def test_step_is_detected_and_dated(window_days):
    rng = np.random.default_rng(window_days)
    onset_errors = []
    for _ in range(SERIES_COUNT):
        move = Store(90, window_days).simulate_moves(rng, lambda days: 1 - 0.15 * (days >= 50))[-1]
        assert (move.direction, move.last) == (-1, 89)
        onset_errors.append(abs(move.first - window_days // 2 - 50))
    assert np.mean(np.array(onset_errors) <= window_days) > 0.9


@pytest.mark.parametrize("window_days", [1, 7])
def test_slow_decay_is_detected(window_days):
    rng = np.random.default_rng(window_days)
    detected_count = 0
    for _ in range(SERIES_COUNT):
        moves = Store(90, window_days).simulate_moves(rng, lambda days: 1 - 0.3 * days / 90)
        detected_count += any(move.direction < 0 and move.last == 89 for move in moves)
    assert detected_count >= 0.9 * SERIES_COUNT


def test_collapse_of_volatile_series_stays_flagged():
    """The F1 of a popularity model on MovieTweetings, in thousandths, over daily 7d windows."""
    usual_values = [47, 44, 52, 50, 48, 47, 43, 40, 37, 35, 34, 32, 56, 46, 42, 38, 36, 33]
    values = np.array([*usual_values, 6, 12, 7, 14, 8, 8, 7], float)
    for run_count in range(len(usual_values) + 1, len(values) + 1):
        move = find_moves(values[:run_count], 1.8, 7)[0][-1]
        assert (move.direction, move.last) == (-1, run_count - 1)


def test_brief_rebound_does_not_split_fall():
    assert list_moves([1.0] * 30 + [0.8] * 20 + [0.95] + [0.8] * 9) == [(30, 59, -1)]
    assert list_moves([1.0] * 30 + [0.8] * 20 + [1.0] * 3 + [0.8] * 7) == [(30, 59, -1)]


def test_recovery_is_no_move():
    assert list_moves([1.0] * 10 + [0.5] * 30 + [1.0] * 10) == [(10, 39, -1)]


def test_second_fall_is_detected():
    assert list_moves([1.0] * 5 + [0.3] * 7 + [1.0] * 8 + [0.6] * 3) == [(5, 11, -1), (20, 22, -1)]


def test_fall_becomes_usual_after_60_runs():
    assert list_moves([1.0] * 10 + [0.8] * 70 + [0.6] * 2) == [(10, 69, -1), (80, 81, -1)]


@pytest.mark.parametrize("sign", [1, -1])
def test_lost_improvement_is_a_move(sign):
    values = [1.0] * 10 + [1 + 0.2 * sign] * 20 + [1.0] * 3
    assert list_moves(values, sign) == [(10, 23, sign), (30, 32, -sign)]


@pytest.mark.parametrize("run_count", [7, 8, 9, 10, 11, 14])
def test_dip_and_fall_are_detected_in_short_series(run_count):
    values = np.array([1.0, 1.0, 0.4, *[1.0] * (run_count - 5), 0.6, 0.6])
    # With 10 runs, the dip and the newest run have the same weekday.
    moves = list_moves(values / compute_weekday_factors(values, np.arange(run_count)))
    assert moves[0][0] == 2
    assert moves[-1][1:] == (run_count - 1, -1)
