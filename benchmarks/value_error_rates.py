"""The gate's error rates on `value` when order values have heavy tails: `python -m benchmarks.value_error_rates`.

Each user has one order. Without a lift, both models have the same expected value, so every promotion is false, and
their rate should be at most alpha / 2, which is 2.5% by default. With a lift, the rate is the gate's power.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

import recoeval
from benchmarks.gate_trials import build_trial_column, decide_promotions, format_rate
from recoeval.statistics.value_tails import add_unseen_losses

_TRIALS_PER_JOB = 200


@dataclass(frozen=True)
class Scenario:
    """Order values from a Pareto distribution, and two models' probabilities of hitting them.

    Attributes:
        shape: The Pareto shape. Below 2 the variance is infinite.
        missed_share: The share of the largest orders that the candidate never hits. It hits the others so much more
            often that its expected value is the same, so it wins often and loses rarely, but by much.
        lift: The candidate's true lift.
        hit_rate: The baseline's probability of a hit.
        large_hit_rate: That probability on the orders that the candidate never hits, if it differs.
        user_count: The number of users in a trial.
    """

    shape: float
    missed_share: float = 0.0
    lift: float = 0.0
    hit_rate: float = 0.2
    large_hit_rate: float | None = None
    user_count: int = 2_000

    def compare_trials(self, rng: np.random.Generator, trial_count: int) -> recoeval.Result:
        """Return one comparison in which each trial is a segment."""
        users = pl.DataFrame({"user": np.arange(trial_count * self.user_count)})
        tail_probabilities = 1 - rng.random(users.height)
        is_large = tail_probabilities < self.missed_share
        large_value_share = self.missed_share ** (1 - 1 / self.shape)
        large_hit_rate = self.large_hit_rate or self.hit_rate
        small_hit_rate = self.hit_rate + large_hit_rate * large_value_share / (1 - large_value_share)
        hit_rates = {
            "baseline": np.where(is_large, large_hit_rate, self.hit_rate),
            "candidate": np.where(is_large, 0.0, small_hit_rate * (1 + self.lift)),
        }
        recs = {
            model: users.with_columns(item=(rng.random(users.height) < rates).astype(int), rank=1)
            for model, rates in hit_rates.items()
        }
        trials = users.with_columns(build_trial_column(np.arange(trial_count).repeat(self.user_count)))
        events = users.with_columns(item=1, revenue=tail_probabilities ** (-1 / self.shape))
        options = {"window": "all", "k": 1, "value": "revenue", "metrics": "value", "by": "trial", "per_user": False}
        return recoeval.compare(events=events, recs=recs, users=trials, **options)


SCENARIOS = {
    "Pareto 2.5, like the baseline": Scenario(2.5),
    "Pareto 1.5, like the baseline": Scenario(1.5),
    "Pareto 2.5, misses the largest 5%": Scenario(2.5, missed_share=0.05),
    "Pareto 1.5, misses the largest 5%": Scenario(1.5, missed_share=0.05),
    "Pareto 1.5, misses the largest 1%": Scenario(1.5, missed_share=0.01),
    "Pareto 1.5, misses the largest 0.2%": Scenario(1.5, missed_share=0.002),
    "Pareto 1.5, misses the largest 0.1%": Scenario(1.5, missed_share=0.001),
    "Pareto 1.5, misses the largest 0.1%, of which the baseline hits 80%": Scenario(
        1.5, missed_share=0.001, hit_rate=0.1, large_hit_rate=0.8
    ),
    "Pareto 1.5, misses the largest 5%, 500 users": Scenario(1.5, missed_share=0.05, user_count=500),
    "Pareto 1.5, misses the largest 5%, hit rate 5%": Scenario(1.5, missed_share=0.05, hit_rate=0.05),
    "Pareto 1.5, misses the largest 5%, of which the baseline hits 80%": Scenario(
        1.5, missed_share=0.05, hit_rate=0.1, large_hit_rate=0.8
    ),
    "Pareto 2.5, lift 25%": Scenario(2.5, lift=0.25),
    "Pareto 1.5, lift 50%": Scenario(1.5, lift=0.5),
    "Pareto 1.5, lift 100%": Scenario(1.5, lift=1.0),
}


def run_trials(scenario: Scenario, trial_count: int, seed: int = 0) -> pl.DataFrame:
    """Return whether each trial is `promoted`, and whether it would be `without_allowance` for unseen large orders."""
    rng = np.random.default_rng(seed)
    outcomes = []
    for start in range(0, trial_count, _TRIALS_PER_JOB):
        result = scenario.compare_trials(rng, min(_TRIALS_PER_JOB, trial_count - start))
        differences = result.segment_comparison.filter(metric="value")
        promoted = decide_promotions(add_unseen_losses(differences, result.value_tails))
        outcomes.append(pl.DataFrame({"without_allowance": decide_promotions(differences), "promoted": promoted}))
    return pl.concat(outcomes)


def main() -> None:
    """Print a Markdown table of the rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2_000)
    trial_count = parser.parse_args().trials
    print("| values and candidate | promoted without the allowance | promoted |\n|---|--:|--:|")
    for seed, (name, scenario) in enumerate(SCENARIOS.items()):
        rates = map(format_rate, run_trials(scenario, trial_count, seed))
        print(f"| {name} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
