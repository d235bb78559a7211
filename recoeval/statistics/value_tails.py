"""The loss of `--value` that a sample can lack, estimated from the users whose positives are worth most.

Most samples of heavy-tailed values lack their share of the largest orders, so they favour a model that trades those
for many small ones. The ground truth shows how large orders get, and the largest ones show which model misses them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval.compiled import FloatArray
from recoeval.statistics.moments import CELL

# The models are compared on each of these numbers of most valuable users, and the larger deficit counts.
_TOP_USER_COUNTS = (2, 10)
# With Pareto values of shape 1.5, the largest of a fraction f of the users is f ** (1 / 1.5) times the largest of all.
_DEFICIT_EXPONENT = 1 / 1.5
# The unseen loss at a deficit of 1, as a multiple of the second largest value, which one outlier cannot inflate.
# It keeps false promotions at alpha / 2 down to that shape: see benchmarks/value_error_rates.py.
_LOSS_FACTOR = 4.5
_MODEL_KEYS = [*CELL, "model"]


class TailSummary(NamedTuple):
    """The columns of the `value_tails` table that follow its keys.

    Attributes:
        top_users: The number of most valuable users. Users who tie with the last of them count too.
        top_recall: Their mean share of value that the model hits.
        mean_value: The mean value of all users' positives.
        second_largest_share: The second most valuable user's share of the value of all positives.
    """

    top_users: int
    top_recall: float
    mean_value: float
    second_largest_share: float


@dataclass(frozen=True)
class ValueTail:
    """The most valuable users of one model and cell. It adds up across shards.

    Attributes:
        value_sum: The weighted sum of the value of all users' positives.
        weight_sum: The sum of the users' weights.
        top_values: The number of `users` with each weighted `positives_value` and `hit_value`.
    """

    value_sum: float
    weight_sum: float
    top_values: pl.DataFrame

    @classmethod
    def from_values(cls, positives_values: FloatArray, hit_values: FloatArray, weight_sum: float) -> ValueTail:
        """Build from each user's weighted value of all positives and of the hits, shape `(user_count,)`."""
        top_count = min(max(_TOP_USER_COUNTS), len(positives_values))
        threshold = np.partition(positives_values, -top_count)[-top_count]
        top_indices = np.flatnonzero(positives_values >= threshold if threshold else positives_values)
        rows = pl.DataFrame({"positives_value": positives_values[top_indices], "hit_value": hit_values[top_indices]})
        return cls(float(positives_values.sum()), weight_sum, rows.group_by(rows.columns).len("users"))

    def summarize_top_users(self) -> list[TailSummary]:
        """Return a summary for each of `_TOP_USER_COUNTS`, or none if no positive has a value."""
        if self.top_values.is_empty():
            return []
        rows = self.top_values.sort("positives_value", "hit_value", descending=True)
        values, hit_values, user_counts = (column.to_numpy() for column in rows)

        def get_nth_largest(rank: int) -> float:
            return float(values[min(int(np.searchsorted(user_counts.cumsum(), rank)), len(values) - 1)])

        return [
            TailSummary(
                top_users=top_count,
                top_recall=np.average(
                    hit_values / values, weights=user_counts * (values >= get_nth_largest(top_count))
                ),
                mean_value=self.value_sum / self.weight_sum,
                second_largest_share=get_nth_largest(2) / self.value_sum,
            )
            for top_count in _TOP_USER_COUNTS
        ]


def add_unseen_losses(differences: pl.DataFrame, value_tails: pl.DataFrame) -> pl.DataFrame:
    """Add `unseen_loss`, the least that the worst-case user of the small-sample correction loses.

    It is 0 for a model that has no deficit among the most valuable users. The deficit is the baseline's recall of their
    value, less the model's. A few users can tie by chance, so the baseline's recall counts as at least the share of all
    value that the model loses. Any other metric that reads `--value` loses the same share as `value` does.

    Args:
        differences: Rows with the `DIFFERENCE_COLUMNS`.
        value_tails: The result table of that name.

    Returns:
        `differences`, with that column if `value_tails` has rows. A ratio such as `value_recall`, which has no per-user
        losses, also gets those of `value` in its unit.
    """
    if value_tails.is_empty():
        return differences
    value_rows = differences.filter(metric="value").select(
        *_MODEL_KEYS, "baseline", "users", "baseline_value", "loss_sum", "loss_squares"
    )
    baseline_tails = value_tails.select(*CELL, "metric", "top_users", baseline="model", baseline_recall="top_recall")
    tails = value_rows.join(value_tails, on=_MODEL_KEYS, nulls_equal=True)
    tails = tails.join(baseline_tails, on=[*CELL, "baseline", "metric", "top_users"], nulls_equal=True)

    total_value = pl.col("users") * pl.col("mean_value")
    deficit = (pl.max_horizontal("baseline_recall", pl.col("loss_sum") / total_value) - pl.col("top_recall")).clip(0)
    unseen_loss = _LOSS_FACTOR * pl.col("second_largest_share") * total_value * deficit**_DEFICIT_EXPONENT
    keys = [*_MODEL_KEYS, "metric"]
    losses = tails.group_by(keys).agg(
        pl.struct(pl.first("baseline_value", "loss_sum", "loss_squares"), unseen_loss=unseen_loss.max()).alias(
            "of_value"
        )
    )
    of_value = pl.col("of_value").struct
    scale = pl.when(of_value["baseline_value"] > 0).then(pl.col("baseline_value").abs() / of_value["baseline_value"])
    rows = differences.join(losses, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return rows.with_columns(
        loss_sum=pl.coalesce("loss_sum", scale * of_value["loss_sum"]),
        loss_squares=pl.coalesce("loss_squares", scale**2 * of_value["loss_squares"]),
        unseen_loss=scale * of_value["unseen_loss"],
    ).drop("of_value")
