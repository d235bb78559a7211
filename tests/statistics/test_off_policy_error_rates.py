"""Bias and coverage of the off-policy estimators. Each segment of one log is an independent trial."""

import numpy as np
import polars as pl
import pytest
from off_policy_support import ATTRACTION, build_common_list, estimate_small_log, simulate_random_log

from recoeval.decision.support import TAIL_TERM_COUNT, RewardTerms, check_effective_rewards, compute_std_error_factor

TRIAL_COUNT = 300
LOGGED_REWARD = ATTRACTION.mean() * 1.5


@pytest.fixture(scope="module")
def log():
    """Return a log in which some users have ten times the requests of others."""
    request_count = 600 * TRIAL_COUNT
    users = (np.random.default_rng(1).random(request_count) ** 2 * 200).astype(int).repeat(2)
    log = simulate_random_log(request_count).drop("timestamp")
    # As text, since many distinct numbers would be binned.
    return log.with_columns(user_id=users, trial=pl.format("t{}", pl.col("request_id") % TRIAL_COUNT))


@pytest.mark.parametrize("weighting", ["propensity", "both", "examination"])
def test_estimates_are_unbiased_and_intervals_cover(log, weighting):
    policy = build_common_list(3, 2)
    true_reward = ATTRACTION[3] + ATTRACTION[2] / 2
    if weighting == "examination":
        log = log.drop("propensity")
        # The more attractive of the shown items is first.
        policy = log.select("request_id", "item_id", score="item_id")
        true_reward = np.mean([ATTRACTION[top] + ATTRACTION[other] / 2 for top in range(4) for other in range(top)])
    result = estimate_small_log(log, policy, examination=None if weighting == "propensity" else "1,0.5", by="trial")

    trials = result.segments.filter(model="model")
    assert trials["value"].mean() == pytest.approx(true_reward, rel=0.015)
    assert trials.select(pl.lit(true_reward).is_between("ci_low", "ci_high").mean()).item() >= 0.93
    true_difference = pl.lit(true_reward - LOGGED_REWARD)
    assert result.segment_comparison.select(true_difference.is_between("ci_low", "ci_high").mean()).item() >= 0.93


@pytest.mark.parametrize(
    ("draw_rewards", "expected_count", "trial_count"),
    [
        (lambda rng, count: np.ones(count), 82, 3_000),
        (lambda rng, count: (1 + rng.pareto(1.5, count)) / 3, 400, 6_000),
        (lambda rng, count: np.where(rng.random(count) < 0.25, rng.pareto(1.5, count) / 2, 1), 1_000, 1_500),
    ],
    ids=["clicks", "pareto", "clicks and pareto"],
)
def test_intervals_cover_among_the_few_logs_without_a_doubt(draw_rewards, expected_count, trial_count):
    rng = np.random.default_rng(0)
    z_scores, factors = [], []
    for count in rng.poisson(expected_count, trial_count):
        rewards = draw_rewards(rng, count)
        largest = np.append(np.zeros(TAIL_TERM_COUNT), np.unique(rewards))[-TAIL_TERM_COUNT:]
        terms = RewardTerms(rewards.sum(), rewards @ rewards, 1.0, largest)
        if not any(check_effective_rewards("logged", terms, terms)):
            z_scores.append(abs(terms.total - expected_count) / terms.squares**0.5)
            factors.append(compute_std_error_factor(terms, terms))
    assert len(z_scores) > 50
    assert np.mean(np.array(z_scores) < 1.96) < 0.6
    assert np.mean(np.array(z_scores) < 1.96 * np.array(factors)) >= 0.93
