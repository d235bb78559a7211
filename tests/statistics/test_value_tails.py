import numpy as np
import polars as pl
import pytest
from support import ROOT

import recoeval
from recoeval.metrics import registry
from recoeval.statistics.value_tails import ValueTail, add_unseen_losses

USERS = pl.DataFrame({"user": range(1000)})
# User 0 orders for 300, users 1 and 2 for 200, and the others for 1.
ORDERS = USERS.with_columns(item=1, revenue=pl.col("user").replace_strict({0: 300, 1: 200, 2: 200}, default=1))
SMALL_ORDER_HITS = pl.col("user").is_between(100, 900)


def compare_hits(old_hits, new_hits, **options):
    recs = {
        name: USERS.with_columns(item=hits.cast(int), rank=1) for name, hits in [("old", old_hits), ("new", new_hits)]
    }
    return recoeval.compare(events=ORDERS, recs=recs, window="all", k=1, value="revenue", metrics="value", **options)


def test_summary_includes_users_who_tie_with_the_last():
    tail = ValueTail.from_values(np.array([8.0, 4, 4, 2, 1, 0]), np.array([4.0, 4, 0, 2, 0, 0]), 6.0)
    assert tail.summarize_top_users() == [(2, 1.5 / 3, 19 / 6, 4 / 19), (10, 2.5 / 5, 19 / 6, 4 / 19)]
    assert ValueTail.from_values(np.zeros(3), np.zeros(3), 3.0).summarize_top_users() == []


@pytest.mark.parametrize("shards", [1, 3])
def test_missed_large_order_blocks_promotion_also_from_stored_run(shards):
    result = compare_hits(pl.col("user") == 1, SMALL_ORDER_HITS, shards=shards, out="run")
    differences = result.comparison.filter(metric="value").with_columns(by=pl.lit(""), segment=pl.lit(""))
    assert differences["p_pass"].item() < 0.025
    unseen_loss = add_unseen_losses(differences, result.value_tails)["unseen_loss"].item()
    assert unseen_loss == pytest.approx(4.5 * 200 * (1 / 3) ** (2 / 3))
    for verdict in (result.verdict, recoeval.compare("run").verdict):
        assert verdict.decision == "inconclusive"
        assert "A few users hold much of the value" in verdict.reasons[0]


def test_candidate_that_keeps_large_orders_is_promoted():
    is_large_hit = pl.col("user") == 1
    assert compare_hits(is_large_hit, is_large_hit | (pl.col("user") > 950)).verdict.decision == "promote"


@pytest.mark.parametrize("metric", ["value_recall", "margin"])
def test_guardrail_on_other_value_metric_allows_for_large_orders(metric, monkeypatch):
    monkeypatch.setattr(registry, "_METRICS", dict(registry._METRICS))

    @recoeval.register_metric(higher_is_better=True)
    def margin(t):
        return t.sum_over_hits(t.value / 3)

    result = compare_hits(pl.col("user") == 1, SMALL_ORDER_HITS, primary="recall", guardrail=f"{metric}=1%")
    assert result.verdict.decision == "inconclusive"
    assert metric in result.verdict.reasons[0]


def test_trading_large_orders_for_small_ones_is_rarely_promoted(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.value_error_rates import Scenario, run_trials

    trials = run_trials(Scenario(1.5, missed_share=0.05, user_count=500), trial_count=200)
    assert trials["without_allowance"].mean() > 0.1
    assert trials["promoted"].mean() <= 0.025
