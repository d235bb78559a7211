import numpy as np
import polars as pl
import pytest
from off_policy_support import build_common_list, estimate_small_log, get_doubts, simulate_random_log

import recoeval
from recoeval.decision import support
from recoeval.decision.support import TAIL_TERM_COUNT, RewardTerms, compute_std_error_factor

LOG = simulate_random_log().drop("timestamp")


def test_few_effective_rewards_close_the_gate():
    result = estimate_small_log(LOG.head(400), build_common_list(3, 2))
    assert ("few_effective_rewards", "model") in get_doubts(result)
    assert result.verdict.decision == "inconclusive"


def test_large_weight_without_a_reward_is_doubted():
    request_id = LOG.filter(item_id=3, position=1, click=0)["request_id"][0]
    log = LOG.with_columns(propensity=pl.when(request_id=request_id).then(0.001).otherwise("propensity"))
    result = estimate_small_log(log, build_common_list(3, 2))
    assert result.weights["effective_rewards"].min() > 100
    assert get_doubts(result) == {("few_effective_rewards", "model")}
    assert not get_doubts(estimate_small_log(log, build_common_list(3, 2), max_weight=10))


def test_reward_that_dominates_the_variance_is_doubted():
    log = LOG.with_columns(click=pl.col("click").cast(pl.Float64))
    result = estimate_small_log(log.with_columns(log["click"].scatter(0, 20.0)), build_common_list(3, 2))
    assert result.weights["effective_rewards"].min() > 100
    assert ("few_effective_rewards", "logged") in get_doubts(result)


def test_log_that_passes_narrowly_has_wider_intervals():
    log = LOG.head(1_000).with_columns(site=pl.lit("only"))
    result = estimate_small_log(log, build_common_list(3, 2), by="site")
    effective_rewards = result.weights["effective_rewards"][1]
    assert 100 < effective_rewards < 133
    factor = (8 * 100 / effective_rewards - 5) ** 0.5
    assert result.weights["std_error_factor"].to_list() == pytest.approx([1, factor])
    # A segment has no factor.
    std_error_ratios = result.summary["std_error"] / result.segments["std_error"]
    assert std_error_ratios.to_list() == pytest.approx([1, 1, factor, factor])
    recomputed = recoeval.compare(result, min_lift=0.01).comparison
    assert recomputed["std_error"].to_list() == pytest.approx(result.comparison["std_error"].to_list())


def test_log_normal_revenue_gets_a_verdict():
    log = simulate_random_log(20_000).drop("timestamp")
    log = log.with_columns(click=log["click"] * np.random.default_rng(0).lognormal(0, 1, log.height).round(2))
    result = estimate_small_log(log, build_common_list(3, 2), shards=2)
    assert result.verdict.decision == "promote"
    largest = log["click"].unique().sort(descending=True)
    unseen_variance = 500 * largest[9] ** 2 * min(1, largest[9] / largest[99] / 4) ** 4
    assert result.weights["std_error_factor"][0] == pytest.approx(
        (1 + unseen_variance / (log["click"] ** 2).sum()) ** 0.5
    )


def test_factor_of_the_logging_policy_applies_to_every_model():
    no_tail = np.append(np.zeros(TAIL_TERM_COUNT - 1), 1)
    logged_terms = RewardTerms(total=100, squares=100, max_weight=1, largest=no_tail)
    terms = RewardTerms(total=1_000, squares=1_000, max_weight=1, largest=no_tail)
    assert compute_std_error_factor(terms, terms) == 1
    assert compute_std_error_factor(terms, logged_terms) == pytest.approx(3**0.5)


def test_item_that_was_never_logged_has_low_support():
    assert get_doubts(estimate_small_log(LOG, build_common_list(3, 9))) == {("low_support", "model")}


def test_examination_alone_supports_only_reordering():
    log = LOG.drop("propensity")
    reversed_lists = log.select("request_id", "item_id", rank=3 - pl.col("position"))
    assert not get_doubts(estimate_small_log(log, reversed_lists, examination="1,0.5"))
    # The new items are at the position that has the least attention, so the mean weight stays above 0.9.
    is_replaced = (pl.col("rank") == 2) & (pl.col("request_id") % 5 == 0)
    policy = reversed_lists.with_columns(item_id=pl.when(is_replaced).then(9).otherwise("item_id"))
    result = estimate_small_log(log, policy, examination="1,0.5")
    assert result.doubts.select("code", "count").rows() == [("low_support", 400)]


def test_propensity_of_the_entire_list_gives_excess_weight():
    log = LOG.with_columns(propensity=1 / 12)
    result = estimate_small_log(log, build_common_list(0, 1))
    assert ("excess_weight", "model") in get_doubts(result)
    assert result.verdict.decision == "inconclusive"


def test_factor_is_kept_over_several_dates(monkeypatch):
    def estimate_std_errors(factor):
        monkeypatch.setattr(support, "compute_std_error_factor", lambda *_: factor)
        options = {"generated_at": "2026-03-02,2026-03-03", "window": "1d", "allow_partial": True}
        result = estimate_small_log(simulate_random_log(), build_common_list(3, 2), **options)
        return result.comparison.filter(metric="ips")["std_error"].item()

    # The variance between the dates is not scaled, so at such factors only the users' part matters.
    assert estimate_std_errors(200.0) == pytest.approx(2 * estimate_std_errors(100.0), rel=0.01)
