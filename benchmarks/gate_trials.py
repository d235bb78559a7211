"""The gate's decisions on simulated trials. One job scores many trials, each as a segment, to share its fixed cost."""

import math

import numpy as np
import polars as pl

from recoeval.decision.checks import CheckStatus
from recoeval.decision.primary_metric import PrimaryMetricTest
from recoeval.metrics import find_metric
from recoeval.statistics.significance import add_p_values

_ALPHA = 0.05


def build_trial_column(trial_indices: np.ndarray) -> pl.Series:
    """Return the column `trial` for `--by`. It is text, since many distinct numbers would be binned."""
    names = pl.Series("trial", [f"t{index}" for index in range(trial_indices.max() + 1)])
    return names.cast(pl.Categorical).gather(trial_indices)


def decide_promotions(differences: pl.DataFrame, min_lift: float = 0.0) -> pl.Series:
    """Return whether each row of a `segment_comparison` table passes the gate's test of a single candidate."""

    def is_promoted(row: pl.DataFrame) -> bool:
        metric = find_metric(row["metric"].item())
        check = PrimaryMetricTest(metric, metric.name, _ALPHA, min_lift).check_candidate(row, pl.Series([]))
        return check.status is CheckStatus.PASSED

    rows = add_p_values(differences.with_columns(weight="users"), [], {}, min_lift, {})
    is_significant = (rows["p_pass"] <= _ALPHA / 2).fill_null(False)
    outcomes = [is_tested and is_promoted(rows[index]) for index, is_tested in enumerate(is_significant)]
    return pl.Series(outcomes, dtype=pl.Boolean)


def format_rate(outcomes: pl.Series) -> str:
    """Format the share of true `outcomes` with its Monte Carlo standard error, or return "" if there are none."""
    if not outcomes.count():
        return ""
    rate = outcomes.sum() / outcomes.count()
    return f"{rate:.1%} ± {100 * math.sqrt(rate * (1 - rate) / outcomes.count()):.1f}"
