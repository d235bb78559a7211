"""The standard deviation of one run in a series, estimated so that a move cannot inflate its own threshold."""

import math

import numpy as np

from recoeval.compiled import FloatArray

# Converts a median absolute deviation to the standard deviation of a normal distribution.
_MAD_TO_STD = 1.4826
_MIN_SAMPLE_SIZE = 5
# In a shorter series, two moves can change most of the second differences.
_MIN_RUNS_FOR_BOUNDS = 14
# With more inflation, falls of 43% are missed in short series. See tests/history_simulation.py.
_SMALL_SAMPLE_INFLATION = 1.5
_MIN_INFLATION_SAMPLE_SIZE = 12


def _compute_robust_std(sample: FloatArray) -> float:
    """Estimate a standard deviation from the median absolute deviation. Return 0 for too small a sample."""
    if len(sample) < _MIN_SAMPLE_SIZE:
        return 0.0
    return _MAD_TO_STD * float(np.median(np.abs(sample - np.median(sample))))


def _compute_noise_bounds(values: FloatArray, overlap: int) -> tuple[float, float]:
    """Bound one run's standard deviation by the second differences, of which a step or a ramp changes only two.

    Their variance is 6 times one run's if the runs are independent, and 4 / `overlap` times if all the noise comes
    from the events that the runs share.
    """
    if len(values) < _MIN_RUNS_FOR_BOUNDS:
        return 0.0, math.inf
    std = _compute_robust_std(np.diff(values, n=2))
    return std / math.sqrt(6), std * math.sqrt(overlap / 4)


class NoiseEstimator:
    """Estimates the standard deviation of one run from the differences between runs whose windows do not overlap.

    Args:
        values: One value per run, oldest first, without seasonality.
        std_error: The sampling error of one run, which is a lower bound on the estimate.
        overlap: The number of consecutive runs whose windows share events. 1 if the windows are disjoint.
    """

    def __init__(self, values: FloatArray, std_error: float, overlap: int) -> None:
        self.std_error = std_error
        self._overlap = overlap
        self._lagged_differences = values[overlap:] - values[:-overlap]
        self._lower_bound, self._upper_bound = _compute_noise_bounds(values, overlap)

    def estimate_std(self, run_index: int) -> float:
        """Return the estimate without the differences that start within `overlap` runs of `run_index`."""
        before = self._lagged_differences[: max(0, run_index - self._overlap)]
        after = self._lagged_differences[run_index + self._overlap :]
        differences = np.concatenate([before, after])
        std = max(_compute_robust_std(differences) / math.sqrt(2), self._lower_bound)
        # Overlapping differences are few independent ones, and usually understate the noise beyond the sampling error.
        sample_size = max(len(differences), _MIN_INFLATION_SAMPLE_SIZE)
        inflation = 1 + _SMALL_SAMPLE_INFLATION * (self._overlap - 1) / sample_size
        excess_variance = max(0.0, std**2 - self.std_error**2)
        std = math.sqrt(self.std_error**2 + inflation**2 * excess_variance)
        return max(self.std_error, self._lower_bound, min(std, self._upper_bound))
