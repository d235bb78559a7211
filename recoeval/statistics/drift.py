"""Detection of steps and slow drifts in one metric's series of runs.

Runs are processed in order. Each is compared with the reference: the earlier runs that are not part of a move. A run
that deviates starts a move. The reference stays as it is until the move ends, so a move never becomes its own baseline.
"""

import math
from dataclasses import dataclass
from statistics import median

from recoeval.compiled import FloatArray
from recoeval.statistics.noise import NoiseEstimator

# A move is at least this fraction of the usual value, and this many standard deviations.
_MIN_RELATIVE_CHANGE = 0.05
_MIN_Z_SCORE = 3.8
_MIN_Z_SCORE_WITH_OVERLAP = 3.0
# A change by this factor needs to exceed only the sampling error. In a volatile series, a fall of that size raises the
# noise estimate enough to hide itself.
_MAX_NOISE_FACTOR = 2
_ROUNDING_TOLERANCE = 1e-12
# The median of each of these numbers of latest runs is tested. Longer spans detect smaller changes.
_SPANS = (1, 3, 7, 14)
# The usual value is the median of this many reference runs: the newest for a step, the oldest for a drift.
REFERENCE_SIZE = 14
_MAX_REFERENCE_AGE = 90
# The variance of a median, relative to that of a mean, for samples of these sizes.
_MEDIAN_VARIANCE_FACTOR = 1.3
# After this many runs, the level of a move becomes the usual one. An improvement is accepted sooner, so that losing
# it again is a move.
_MAX_IMPROVEMENT_LENGTH = 14
_MAX_DETERIORATION_LENGTH = 60
# Two moves in one direction with at most this many runs between them are one move.
_MAX_GAP = 3


@dataclass
class Move:
    """Consecutive runs whose values are unusually high or low.

    Attributes:
        first: The index of the first run.
        last: The index of the last run.
        direction: 1 for a rise, -1 for a fall.
        usual: The usual value before the move.
        threshold: The deviation from `usual` that was needed to start the move. Half of it continues the move.
    """

    first: int
    last: int
    direction: int
    usual: float
    threshold: float

    def is_continued_by(self, value: float) -> bool:
        """Return whether a run with `value` still belongs to this move."""
        return self.direction * (value - self.usual) > self.threshold / 2


def find_moves(
    values: FloatArray, std_error: float, overlap: int, sign: int = 1
) -> tuple[list[Move], list[float | None]]:
    """Find the moves of a series.

    Args:
        values: One value per run, oldest first, without seasonality.
        std_error: The sampling error of one run.
        overlap: The number of consecutive runs whose windows share events. 1 if the windows are disjoint.
        sign: 1 if a higher value is better, -1 if a lower one is.

    Returns:
        The moves, oldest first, and each run's usual value, which is None for the first run.
    """
    series: list[float] = values.tolist()
    detector = _MoveDetector(series, NoiseEstimator(values, std_error, overlap), overlap)
    moves: list[Move] = []
    usual_values: list[float | None] = [None]
    reference = [0]
    active_move = None
    for index in range(1, len(series)):
        if active_move:
            max_length = _MAX_IMPROVEMENT_LENGTH if active_move.direction == sign else _MAX_DETERIORATION_LENGTH
            if index - active_move.first >= max_length:
                reference = list(range(active_move.first, index))
                active_move = None
        usual_values.append(median(series[run] for run in reference[-REFERENCE_SIZE:]))

        if active_move and active_move.is_continued_by(series[index]):
            active_move.last = index
            continue
        active_move = detector.detect_move(index, reference, earliest_index=moves[-1].last + 1 if moves else 1)
        if active_move is None:
            reference = [*reference[1 - _MAX_REFERENCE_AGE :], index]
            continue
        if moves and _is_resumption(active_move, moves[-1], reference):
            active_move = moves[-1]
            active_move.last = index
        else:
            moves.append(active_move)
        reference = [run for run in reference if run < active_move.first]

    for move in moves:
        usual_values[move.first : move.last + 1] = [move.usual] * (move.last + 1 - move.first)
    return moves, usual_values


def _is_resumption(move: Move, previous_move: Move, reference: list[int]) -> bool:
    """Return whether `move` resumes `previous_move` after a short gap, and that move's level is not yet the usual."""
    is_near = move.first - previous_move.last - 1 <= _MAX_GAP
    return is_near and move.direction == previous_move.direction and reference[0] < previous_move.first


class _MoveDetector:
    """Tests whether a run starts a move."""

    def __init__(self, series: list[float], noise: NoiseEstimator, overlap: int) -> None:
        self._series = series
        self._noise = noise
        self._overlap = overlap
        # Overlapping runs are fewer independent tests, so a lower threshold gives the same false-alarm rate.
        self._min_z_score = math.sqrt(max(_MIN_Z_SCORE_WITH_OVERLAP**2, _MIN_Z_SCORE**2 - 2 * math.log(overlap)))

    def detect_move(self, index: int, reference: list[int], earliest_index: int) -> Move | None:
        """Return the move that ends with the run at `index`, if there is one.

        Args:
            index: The run to test.
            reference: The indices of the earlier runs that are not part of a move, oldest first.
            earliest_index: The lowest index at which the move may start.
        """
        runs = [*reference, index]
        for span in _SPANS:
            earlier_runs = runs[:-span]
            if not earlier_runs:
                break
            for usual_runs in (earlier_runs[-REFERENCE_SIZE:], earlier_runs[:REFERENCE_SIZE]):
                move = self._compare_runs(runs[-span:], usual_runs, earliest_index)
                if move:
                    return move
        return None

    def _compare_runs(self, latest_runs: list[int], usual_runs: list[int], earliest_index: int) -> Move | None:
        """Return a move if the median of `latest_runs` differs significantly from that of `usual_runs`."""
        index = latest_runs[-1]
        usual = median(self._series[run] for run in usual_runs)
        change = median(self._series[run] for run in latest_runs) - usual
        min_change = _MIN_RELATIVE_CHANGE * abs(usual) + _ROUNDING_TOLERANCE
        if abs(change) < min_change:
            return None
        variance = self._compute_median_variance(len(latest_runs)) + self._compute_median_variance(len(usual_runs))
        z_scale = self._min_z_score * math.sqrt(variance)
        max_noise = max(abs(usual), abs(usual + change)) * (1 - 1 / _MAX_NOISE_FACTOR)
        noise_threshold = min(z_scale * self._noise.estimate_std(index), max_noise)
        threshold = max(min_change, z_scale * self._noise.std_error, noise_threshold)
        move = Move(index, index, 1 if change > 0 else -1, usual, threshold)
        if abs(change) < threshold or not move.is_continued_by(self._series[index]):
            return None

        # The move began with the first of the consecutive runs that show at least half of the change.
        earliest_index = max(earliest_index, usual_runs[-1] + 1)
        while move.first > earliest_index and (self._series[move.first - 1] - usual) / change >= 0.5:
            move.first -= 1
        return move

    def _compute_median_variance(self, run_count: int) -> float:
        """Return the variance of the median of `run_count` consecutive runs, relative to that of one run."""
        return min(1.0, _MEDIAN_VARIANCE_FACTOR * self._overlap / run_count)
