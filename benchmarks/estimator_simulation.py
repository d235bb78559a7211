"""Error rates of `estimate` on logs with a known reward: `python -m benchmarks.estimator_simulation [--runs N]`.

A slot's click probability is the user's factor, times the item's attraction, times the position's examination
probability. Users differ in that factor and in their number of requests.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import polars as pl

import recoeval
from benchmarks.gate_trials import build_trial_column, decide_promotions, format_rate
from recoeval.decision.support import TAIL_TERM_COUNT, RewardTerms, check_effective_rewards, compute_std_error_factor
from recoeval.metrics.estimators import ESTIMATOR_MEANINGS
from recoeval.statistics.differences import OVERALL, Uncertainty
from recoeval.statistics.estimates import add_std_errors, recover_covariances, scale_covariances
from recoeval.statistics.intervals import add_intervals
from recoeval.statistics.moments import WIN_LOSS_SCHEMA

EXAMINATION = np.array([1.0, 0.6, 0.4])
ATTRACTION = np.array([0.2, 0.16, 0.1, 0.3, 0.26, 0.2, 0.16, 0.1, 0.05, 0.05])
# The logging policy shows this list unless it explores.
USUAL_LIST = [2, 1, 0]
# Lists with other items, whose weights are large if the logging policy seldom explores, and reordered lists.
NEW_LISTS = {"equal": [7, 6, 5], "better": [3, 4, 0], "similar": [2, 1, 3]}
REORDERED_LISTS = {"better": [0, 1, 2], "similar": [1, 2, 0]}
_SLOT_COUNT = len(EXAMINATION)
_ALL_LISTS = np.array(list(permutations(range(len(ATTRACTION)), _SLOT_COUNT)))
_REQUESTS_PER_USER = 5
_CONSERVATIVE_FACTOR = 1 / 20
_REQUESTS_PER_JOB = 1_000_000
_MAX_TRIALS_PER_JOB = 400
_ALPHA = 0.05
_TRIAL_KEYS = ["window", "model", "metric"]
_HEADINGS = (
    *("scenario", "estimator", "model", "bias", "trials", "without a doubt", "of these: value covered"),
    *("difference covered", "false promotions", "power", "median factor", "value covered without the factor"),
    "power without the factor",
)


def draw_pareto_amounts(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw Pareto amounts of shape 1.5, with a mean of 1 and an infinite variance."""
    return rng.pareto(1.5, count) / 2


def draw_lognormal_amounts(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw amounts with a mean of 1, whose logarithm has a standard deviation of 1."""
    return rng.lognormal(-0.5, 1, count)


@dataclass(frozen=True)
class Scenario:
    """A logging policy, and the estimator that is applied to its log.

    Attributes:
        request_count: The number of requests in each log.
        exploration: The probability of a uniformly random list. With 0, every propensity is 1.
        uses_examination: Whether the estimator knows the examination probabilities.
        activity_spread: The standard deviation of the logarithm of a user's activity.
        baseline: The model that the others are compared with.
        draw_amounts: If set, draws the reward of each click on one of the `priced_items`, with a mean of 1.
        priced_items: The items whose rewards are amounts.
        conservative_share: The share of requests in which the logging policy explores 20 times less often.
        run_multiple: The factor on the number of trials. It is large if few logs have no doubt.
    """

    request_count: int
    exploration: float
    uses_examination: bool
    activity_spread: float = 1.0
    baseline: str = "logged"
    draw_amounts: Callable[[np.random.Generator, int], np.ndarray] | None = None
    priced_items: Sequence[int] = range(len(ATTRACTION))
    conservative_share: float = 0.0
    run_multiple: float = 1

    @property
    def lists(self) -> dict[str, list[int]]:
        """The list of each model."""
        return (NEW_LISTS if self.exploration else REORDERED_LISTS) | {"usual": USUAL_LIST}

    def compute_true_rewards(self) -> dict[str, float]:
        """Return each model's expected number of clicks per request."""
        rewards = {model: float(ATTRACTION[items] @ EXAMINATION) for model, items in self.lists.items()}
        random_reward = ATTRACTION.mean() * EXAMINATION.sum()
        exploration = self.exploration * (1 - self.conservative_share * (1 - _CONSERVATIVE_FACTOR))
        return rewards | {"logged": exploration * random_reward + (1 - exploration) * rewards["usual"]}

    def simulate_log(self, rng: np.random.Generator, trial_count: int) -> pl.DataFrame:
        """Return one row per shown slot, of `trial_count` independent trials."""
        user_count = self.request_count // _REQUESTS_PER_USER
        activity = rng.lognormal(0, self.activity_spread, (trial_count, user_count))
        request_counts = rng.multinomial(self.request_count, activity / activity.sum(axis=1, keepdims=True))
        users = np.arange(activity.size).repeat(request_counts.ravel())
        user_factors = rng.uniform(0.1, 1.9, activity.size)
        is_conservative = rng.random(len(users)) < self.conservative_share
        exploration = self.exploration * np.where(is_conservative, _CONSERVATIVE_FACTOR, 1)[:, None]
        random_lists = _ALL_LISTS[rng.integers(len(_ALL_LISTS), size=len(users))]
        items = np.where(rng.random(exploration.shape) < exploration, random_lists, USUAL_LIST)
        clicks = rng.random(items.shape) < user_factors[users, None] * ATTRACTION[items] * EXAMINATION
        rewards = clicks.astype(np.float64)
        if self.draw_amounts:
            is_order = clicks & np.isin(items, self.priced_items)
            rewards[is_order] = self.draw_amounts(rng, is_order.sum())
        propensities = exploration / len(ATTRACTION) + (1 - exploration) * (items == USUAL_LIST)
        return pl.DataFrame(
            {
                "trial": build_trial_column(np.arange(trial_count).repeat(self.request_count * _SLOT_COUNT)),
                "request_id": np.arange(len(users)).repeat(_SLOT_COUNT),
                "user_id": users.repeat(_SLOT_COUNT),
                "item_id": items.ravel(),
                "position": np.tile(np.arange(_SLOT_COUNT), len(users)),
                "reward": rewards.ravel(),
                "propensity": propensities.ravel(),
            }
        )

    def compute_weights(self, log: pl.DataFrame, model: str) -> np.ndarray:
        """Return the weight of each row of `log` for `model`."""
        if model == "logged":
            return np.ones(log.height)
        # The ratio of the model's attention to the logged one, by item and logged position.
        ratios = np.zeros((len(ATTRACTION), _SLOT_COUNT))
        ratios[self.lists[model]] = EXAMINATION[:, None] / EXAMINATION if self.uses_examination else np.eye(_SLOT_COUNT)
        if self.uses_examination and self.exploration:
            ratios /= _SLOT_COUNT
        return ratios[log["item_id"].to_numpy(), log["position"].to_numpy()] / log["propensity"].to_numpy()

    def summarize_terms(self, log: pl.DataFrame, model: str) -> list[RewardTerms]:
        """Return the terms of `model` in each trial, which `estimate` sums only over its entire log."""
        weights = self.compute_weights(log, model).reshape(-1, self.request_count * _SLOT_COUNT)
        summaries = []
        for trial_weights, terms in zip(
            weights, weights * log["reward"].to_numpy().reshape(weights.shape), strict=True
        ):
            largest = np.append(np.zeros(TAIL_TERM_COUNT), np.unique(terms[terms > 0]))[-TAIL_TERM_COUNT:]
            summaries.append(RewardTerms(terms.sum(), np.square(terms).sum(), trial_weights.max(), largest))
        return summaries


# The sizes put the effective rewards of the models near the threshold of `few_effective_rewards`.
SCENARIOS = {
    "propensities": Scenario(8_000, 0.5, uses_examination=False),
    "propensities, weights of 100": Scenario(40_000, 0.1, uses_examination=False),
    "propensities, against a weighted baseline": Scenario(20_000, 0.2, uses_examination=False, baseline="equal"),
    "propensities, rare weights of 400": Scenario(24_000, 0.5, uses_examination=False, conservative_share=0.1),
    "propensities, weights of 20 and 400": Scenario(40_000, 0.5, uses_examination=False, conservative_share=0.4),
    "propensities, mostly below the threshold": Scenario(6_000, 0.5, uses_examination=False),
    "propensities, Pareto revenue on one item": Scenario(
        40_000, 0.8, uses_examination=False, draw_amounts=draw_pareto_amounts, priced_items=USUAL_LIST[:1]
    ),
    "both, very unequal users": Scenario(8_000, 0.2, uses_examination=True, activity_spread=2.0),
    "examination": Scenario(700, 0.0, uses_examination=True),
    "examination, mostly below the threshold": Scenario(380, 0.0, uses_examination=True, run_multiple=4),
    "examination, Pareto revenue": Scenario(
        4_000, 0.0, uses_examination=True, draw_amounts=draw_pareto_amounts, run_multiple=10
    ),
    "propensities, log-normal revenue": Scenario(
        20_000, 0.8, uses_examination=False, draw_amounts=draw_lognormal_amounts
    ),
    "both, log-normal revenue, large log": Scenario(
        200_000, 0.8, uses_examination=True, draw_amounts=draw_lognormal_amounts, run_multiple=0.2
    ),
}


def check_trials(scenario: Scenario, log: pl.DataFrame) -> pl.DataFrame:
    """Return `std_error_factor` and `is_doubted` for each `model` and trial, whose name is in `window`."""
    terms_by_model = {model: scenario.summarize_terms(log, model) for model in ["logged", *scenario.lists]}
    rows = [
        (model, f"t{trial}", compute_std_error_factor(*terms), any(check_effective_rewards(model, *terms)))
        for model, model_terms in terms_by_model.items()
        for trial, terms in enumerate(zip(model_terms, terms_by_model["logged"], strict=True))
    ]
    return pl.DataFrame(rows, ["model", "window", "std_error_factor", "is_doubted"], orient="row")


def compare_trials(result: recoeval.Result, factors: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the values and differences that each segment would have as an entire log, with the `factors`."""
    values, differences = (
        table.with_columns(**OVERALL, window="segment") for table in (result.segments, result.segment_comparison)
    )
    pair_covariances = recover_covariances(differences)
    variances = values.with_columns(other="model", covariance=pl.col("std_error") ** 2)
    covariances = scale_covariances(pl.concat([pair_covariances, variances[pair_covariances.columns]]), factors)
    values = add_std_errors(values.drop("std_error"), covariances).with_columns(weight="users")
    win_loss_counts = differences.select(list(WIN_LOSS_SCHEMA))
    uncertainty = Uncertainty.from_values(values, covariances, win_loss_counts, {})
    return (
        add_intervals(values, dict.fromkeys(ESTIMATOR_MEANINGS), _ALPHA),
        uncertainty.compute_differences(values.drop("weight"), result.metadata.baseline, _ALPHA),
    )


def iter_outcomes(scenario: Scenario, result: recoeval.Result, factors: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield for each model how its result relates to the true reward, with one row per trial and estimator."""
    true_rewards = scenario.compute_true_rewards()
    values, differences = compare_trials(result, factors)
    for model in [model for model in scenario.lists if model != scenario.baseline]:
        true_reward = true_rewards[model]
        true_difference = true_reward - true_rewards[scenario.baseline]
        doubted_trials = factors.filter("is_doubted", pl.col("model").is_in([model, scenario.baseline]))["window"]
        is_doubted = pl.col("window").is_in(doubted_trials.implode())
        outcomes = values.filter(model=model).select(
            *_TRIAL_KEYS,
            is_doubted=is_doubted,
            relative_error=pl.col("value") / true_reward - 1,
            covers_value=pl.lit(true_reward).is_between("ci_low", "ci_high"),
        )
        tests = differences.filter(~is_doubted, model=model).with_columns(
            covers_difference=pl.lit(true_difference).is_between("ci_low", "ci_high")
        )
        # With the true lift as the minimum, every promotion is false. Only `ips` can decide.
        deciding_rows = tests.filter(metric="ips")
        promotions = deciding_rows.select(
            *_TRIAL_KEYS,
            is_falsely_promoted=decide_promotions(deciding_rows, true_difference / true_rewards[scenario.baseline]),
            is_promoted=decide_promotions(deciding_rows) if model == "better" else pl.lit(None, pl.Boolean),
        )
        tests = tests.select(*_TRIAL_KEYS, "covers_difference").join(promotions, on=_TRIAL_KEYS, how="left")
        yield outcomes.join(tests, on=_TRIAL_KEYS, how="left")


def run_trials(scenario: Scenario, rng: np.random.Generator, trial_count: int) -> pl.DataFrame:
    """Return the rows of `iter_outcomes`. Columns that end in `_unscaled` are without `std_error_factor`."""
    log = scenario.simulate_log(rng, trial_count)
    result = recoeval.estimate(
        events=log,
        recs={model: pl.DataFrame({"item_id": items, "rank": [1, 2, 3]}) for model, items in scenario.lists.items()},
        examination=EXAMINATION.tolist() if scenario.uses_examination else None,
        baseline=scenario.baseline,
        by="trial",
        per_user=False,
    )
    factors = check_trials(scenario, log)
    outcomes = pl.concat(iter_outcomes(scenario, result, factors))
    unscaled_outcomes = pl.concat(iter_outcomes(scenario, result, factors.with_columns(std_error_factor=1.0)))
    outcomes = outcomes.join(unscaled_outcomes, on=_TRIAL_KEYS, suffix="_unscaled")
    return outcomes.join(factors.drop("is_doubted"), on=["model", "window"])


def format_cells(trials: pl.DataFrame) -> list[str]:
    """Format the bias over all `trials`, then the error rates and the power over those without a doubt."""
    bias, bias_error = trials.select(pl.mean("relative_error"), error=pl.std("relative_error") / pl.len().sqrt()).row(0)
    undoubted = trials.filter(~pl.col("is_doubted"))
    return [
        f"{bias:+.1%} ± {100 * bias_error:.1f}",
        f"{trials.height:,}",
        f"{undoubted.height:,}",
        *map(format_rate, undoubted.select("covers_value", "covers_difference", "is_falsely_promoted", "is_promoted")),
        f"{undoubted['std_error_factor'].median():.2f}" if undoubted.height else "",
        *map(format_rate, undoubted.select("covers_value_unscaled", "is_promoted_unscaled")),
    ]


def main() -> None:
    """Print a Markdown table, with Monte Carlo standard errors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", default="", help="Run the scenarios whose name contains this text.")
    arguments = parser.parse_args()
    print(f"| {' | '.join(_HEADINGS)} |\n|---|---|---|{'--:|' * (len(_HEADINGS) - 3)}")
    for seed, (name, scenario) in enumerate(SCENARIOS.items()):
        if arguments.only not in name:
            continue
        rng = np.random.default_rng(seed)
        run_count = round(arguments.runs * scenario.run_multiple)
        job_size = min(_MAX_TRIALS_PER_JOB, _REQUESTS_PER_JOB // scenario.request_count)
        job_sizes = [min(job_size, run_count - start) for start in range(0, run_count, job_size)]
        trials = pl.concat(run_trials(scenario, rng, size) for size in job_sizes)
        for keys, rows in trials.sort("metric", "model").group_by("metric", "model", maintain_order=True):
            print(f"| {' | '.join([name, *keys, *format_cells(rows)])} |", flush=True)


if __name__ == "__main__":
    main()
