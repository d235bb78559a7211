"""Each interpretation's values equal those of a job on inputs that were rewritten by hand."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import START, build_recommendations, generate_events, generate_lists, get_means

import recoeval

OPTIONS = {"generated_at": START, "window": "7d", "k": 5, "metrics": "precision,recall,ndcg,map,mrr"}
EVENTS = generate_events(1)
USER_COUNT = EVENTS["user"].max() + 1
RANK = pl.col("rank")


def get_sensitivity_values(result, code, column="value"):
    rows = result.sensitivity.filter(code=code).drop_nulls("metric")
    return dict(rows.select("metric", column).rows())


def assert_values_equal(result, code, expected):
    for model, column in {"new": "value", "old": "baseline_value"}.items():
        values = get_sensitivity_values(result, code, column)
        assert values == pytest.approx({metric: get_means(expected, model=model)[metric] for metric in values})
        assert "ndcg" in values


@pytest.mark.parametrize("shards", [None, 3])
def test_equal_coverage_equals_job_on_common_users_and_lengths(shards):
    old, new = generate_lists(1), generate_lists(2)
    lengths = {user: min(len(old[user]), len(new[user])) for user in old.keys() & new.keys()}
    recs = {"old": build_recommendations(old), "new": build_recommendations(new)}
    result = recoeval.compare(events=EVENTS, recs=recs, shards=shards, **OPTIONS)
    truncated = {
        model: build_recommendations({user: lists[user][:length] for user, length in lengths.items()})
        for model, lists in {"old": old, "new": new}.items()
    }
    expected = recoeval.evaluate(events=EVENTS, recs=truncated, population="served", **OPTIONS)
    assert_values_equal(result, "unequal_coverage", expected)


@pytest.mark.parametrize(
    ("rank", "shards"),
    [(RANK, None), (RANK, 3), (RANK - 1, None), (10.0 * RANK, None), (RANK.cast(pl.Float32), None)],
)
def test_equal_coverage_equals_job_in_which_both_lost_the_same_rows(rank, shards):
    items = np.random.default_rng(0).permuted(np.tile(EVENTS["item"].unique().sort(), (2, USER_COUNT, 1)), axis=2)
    old, new = (build_recommendations(dict(enumerate(lists[:, :6].tolist()))) for lists in items)
    is_kept = (pl.col("user") + RANK) % 4 > 0
    recs = {"old": old.filter(is_kept).with_columns(rank=rank), "new": new}
    result = recoeval.compare(events=EVENTS, recs=recs, shards=shards, **OPTIONS)
    recs = {"old": old.filter(is_kept), "new": new.filter(is_kept)}
    assert_values_equal(result, "unequal_coverage", recoeval.evaluate(events=EVENTS, recs=recs, **OPTIONS))


def test_gaps_are_removed_before_the_seen_items():
    lists = build_recommendations({user: [1, 2, 3, 4, 5] for user in range(USER_COUNT)})
    recs = {"old": lists.filter((pl.col("user") % 4) + 1 != RANK), "new": lists}
    result = recoeval.compare(events=EVENTS, recs=recs, seen="drop", **OPTIONS)
    assert set(get_sensitivity_values(result, "unequal_coverage", "diff").values()) == {0}


@pytest.mark.parametrize("ranks", [[10, 20, 30, 40], [1, 1, 3, 4]])
def test_stepped_and_tied_ranks_are_no_gaps(ranks):
    new = build_recommendations({user: [1, 2, 3, 4] for user in range(USER_COUNT)})
    is_changed = (pl.col("user") % 2 == 0) | (ranks[0] > 1)
    old = new.with_columns(rank=pl.when(is_changed).then(RANK.replace_strict([1, 2, 3, 4], ranks)).otherwise(RANK))
    result = recoeval.compare(events=EVENTS, recs={"old": old, "new": new}, **OPTIONS)
    assert result.sensitivity.filter(code="unequal_coverage").is_empty()


def test_row_numbers_and_one_other_first_rank_are_no_gaps():
    new = build_recommendations({user: [1, 2, 3, 4] for user in range(USER_COUNT)})
    for rank in (pl.int_range(pl.len()), RANK - (pl.col("user") == 1)):
        result = recoeval.compare(events=EVENTS, recs={"old": new.with_columns(rank=rank), "new": new}, **OPTIONS)
        assert result.sensitivity.filter(code="unequal_coverage").is_empty()


def test_gaps_that_cluster_in_some_lists_are_a_filter():
    new = build_recommendations({user: [1, 2, 3, 4, 5] for user in range(USER_COUNT)})
    old = new.with_columns(rank=RANK + 3 * (pl.col("user") % 4 == 0))
    result = recoeval.compare(events=EVENTS, recs={"old": old, "new": new}, **OPTIONS)
    assert result.sensitivity.filter(code="unequal_coverage").is_empty()


def test_gaps_of_candidate_remove_no_slot_of_baseline():
    old = build_recommendations({user: [1, 2, 3, 4] for user in range(USER_COUNT)})
    recs = {"old": old, "new": old.with_columns(rank=RANK + (pl.col("user") % 4 < RANK))}
    result = recoeval.compare(events=EVENTS, recs=recs, **OPTIONS)
    assert_values_equal(result, "unequal_coverage", result)


def test_lists_that_both_have_gaps_lose_no_slot():
    lists = build_recommendations({user: [1, 2, 3, 4] for user in range(USER_COUNT)})
    recs = {
        model: lists.filter((pl.col("user") + offset) % 3 + 1 != RANK) for offset, model in enumerate(["old", "new"])
    }
    result = recoeval.compare(events=EVENTS, recs=recs, **OPTIONS)
    assert_values_equal(result, "unequal_coverage", result)


@pytest.mark.parametrize("seen", ["keep", "drop"])
def test_opposite_tie_order_equals_job_on_reversed_ties(seen):
    lists = {model: build_recommendations(generate_lists(seed)) for seed, model in enumerate(["old", "new"])}
    scored = {
        model: rows.unique(["user", "item"], keep="first").select("user", "item", score=-(pl.col("rank") // 3) / 10)
        for model, rows in lists.items()
    }
    result = recoeval.compare(events=EVENTS, recs=scored, seen=seen, **OPTIONS)
    reversed_ties = {
        model: rows.sort(-pl.col("score"), pl.col("item").cast(pl.String)).select(
            "user", "item", rank=pl.int_range(pl.len()).over("user")
        )
        for model, rows in scored.items()
    }
    assert_values_equal(result, "tie_order", recoeval.evaluate(events=EVENTS, recs=reversed_ties, seen=seen, **OPTIONS))


@pytest.mark.parametrize(
    ("high", "low"),
    [
        (1, 0),
        (True, False),
        ("yes", "no"),
        (95.5, 0.0),
        (5, 2),
        (1, None),
        (1, -1),
        ("1,5", "0"),
        (START, None),
        ("order-7", ""),
        ("2026-03-02 10:00", "NA"),
        (timedelta(seconds=9), timedelta(0)),
    ],
)
def test_outcome_column_equals_job_on_filtered_events(high, low):
    is_outcome = pl.col("relevance") > 1
    events = EVENTS.with_columns(reaction=pl.when(is_outcome).then(pl.lit(high)).otherwise(pl.lit(low)))
    recs = {"old": build_recommendations(generate_lists(1)), "new": build_recommendations(generate_lists(2))}
    result = recoeval.compare(events=events.drop("relevance"), recs=recs, **OPTIONS)
    expected = recoeval.evaluate(events=EVENTS.filter(is_outcome).drop("relevance"), recs=recs, **OPTIONS)
    assert_values_equal(result, "ambiguous_outcome", expected)


@pytest.mark.parametrize(("rare", "common"), [("up", "down"), (False, True)])
def test_rarer_of_two_values_equals_job_on_filtered_events(rare, common):
    is_outcome = pl.int_range(pl.len()) % 3 == 0
    events = EVENTS.drop("relevance").with_columns(
        reaction=pl.when(is_outcome).then(pl.lit(rare)).otherwise(pl.lit(common))
    )
    recs = {"old": build_recommendations(generate_lists(1)), "new": build_recommendations(generate_lists(2))}
    rows = recoeval.compare(events=events, recs=recs, **OPTIONS).sensitivity.filter(code="ambiguous_outcome")
    value = rows.filter(pl.col("interpretation").str.contains("is 'up'|is zero"), metric="ndcg")["value"].item()
    expected = recoeval.evaluate(events=events.filter(is_outcome), recs=recs, **OPTIONS)
    assert value == pytest.approx(expected.value("ndcg", model="new"))


def test_outcome_columns_together_equal_job_on_events_with_any_outcome():
    row = pl.int_range(pl.len())
    events = EVENTS.drop("relevance").with_columns(did_save=row % 5 == 0, did_share=pl.when(row % 4 == 0).then(2))
    recs = {"old": build_recommendations(generate_lists(1)), "new": build_recommendations(generate_lists(2))}
    rows = recoeval.compare(events=events, recs=recs, **OPTIONS).sensitivity.filter(code="ambiguous_outcome")
    combined = rows.filter(pl.col("interpretation").str.contains("'did_save' or 'did_share'"), metric="ndcg")
    interactions = events.filter(pl.col("did_save") | pl.col("did_share").is_not_null())
    expected = recoeval.evaluate(events=interactions, recs=recs, **OPTIONS)
    assert combined["value"].item() == pytest.approx(expected.value("ndcg", model="new"))


def test_no_interpretation_is_scored_if_none_applies():
    lists = build_recommendations({user: [1, 2, 3] for user in range(60)})
    events = EVENTS.with_columns(price=pl.int_range(pl.len()) + 0.5, country=pl.lit("DE"))
    assert recoeval.compare(events=events, recs={"old": lists, "new": lists}, **OPTIONS).sensitivity.is_empty()


def test_whole_lists_are_not_cut_to_equal_length():
    recs = {model: {user: list(range(length)) for user in range(60)} for model, length in {"old": 3, "new": 9}.items()}
    assert recoeval.compare(events=EVENTS, recs=recs, **OPTIONS | {"k": "all"}).sensitivity.is_empty()


def test_interpretation_of_one_date_is_averaged_with_other_dates():
    days = [START.date(), START.date() + timedelta(days=1)]
    events = pl.DataFrame({"user": range(40), "item": 1}).join(pl.DataFrame({"time": days}), how="cross")
    for day, served_count in zip(days, [40, 20], strict=True):
        build_recommendations({user: [1, 2] for user in range(served_count)}).write_parquet(f"old-{day}.parquet")
        build_recommendations({user: [user % 2, 2] for user in range(40)}).write_parquet(f"new-{day}.parquet")
    recs = {model: f"{model}-{{date}}.parquet" for model in ("old", "new")}
    result = recoeval.compare(events=events, recs=recs, generated_at=days, window="1d", metrics="recall")
    assert result.value("recall", model="old") == 3 / 4
    assert get_sensitivity_values(result, "unequal_coverage", "baseline_value") == {"recall": 1}


def test_combination_over_dates_uses_interpretations_that_apply_on_each():
    days = [START.date(), START.date() + timedelta(days=1)]
    outcomes = pl.DataFrame({"item": [1, 2], "did_engage": [1, 0]})
    events = (
        pl.DataFrame({"user": range(40)}).join(outcomes, how="cross").join(pl.DataFrame({"time": days}), how="cross")
    )
    for day, second_rank in zip(days, [1, 2], strict=True):
        old = build_recommendations({user: [1, 9] for user in range(20)})
        old.with_columns(
            rank=pl.col("rank").clip(1, pl.when(pl.col("user") == 0).then(second_rank).otherwise(2))
        ).write_parquet(f"old-{day}.parquet")
        build_recommendations({user: [2, 9] for user in range(40)}).write_parquet(f"new-{day}.parquet")
    recs = {model: f"{model}-{{date}}.parquet" for model in ("old", "new")}
    result = recoeval.compare(events=events, recs=recs, generated_at=days, window="1d", metrics="recall")
    for code in ("unequal_coverage,ambiguous_outcome", "unequal_coverage,tie_order,ambiguous_outcome"):
        assert get_sensitivity_values(result, code, "diff") == {"recall": -1}


def test_shards_that_no_interpretation_changes_still_count():
    lists = {user: [(user + step) % 25 for step in range(5)] for user in range(60)}
    old = build_recommendations(lists).with_columns(score=-pl.col("rank")).drop("rank")
    # Only user 3 has ties, and only user 4 has a short list.
    new = old.with_columns(score=pl.when(user=3).then(0).otherwise(-pl.col("score"))).remove(user=4, item=8)
    events = pl.concat([EVENTS, EVENTS.head(1).with_columns(user=3, item=4, time=START)], how="vertical_relaxed")
    options = {"events": events, "recs": {"old": old, "new": new, "copy": old}, **OPTIONS}
    expected = recoeval.compare(**options).sensitivity
    assert set(expected["code"]) == {"tie_order", "unequal_coverage", "unequal_coverage,tie_order"}
    assert_frame_equal(recoeval.compare(**options, shards=5).sensitivity, expected)
