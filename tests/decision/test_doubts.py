import json
from datetime import date, datetime, timedelta

import polars as pl
import pytest
from comparison_support import DAY_OPTIONS, EVENTS, NEW, OLD, USERS, compare_pair
from support import (
    START,
    get_diagnostic_counts,
    write_file,
)

import recoeval
from recoeval.decision.doubts import check_rising_hits, check_row_order
from recoeval.demo.models import fit_recommendations
from recoeval.demo.shop import simulate


def list_doubts(result):
    return [(doubt.code, doubt.model) for doubt in result.verdict.doubts]


def assert_doubted(code, model, **options):
    result = compare_pair(**options)
    assert (result.verdict.decision, list_doubts(result)) == ("inconclusive", [(code, model)])
    assert f"--accept {code}" in result.verdict.reasons[0]
    assert code in get_diagnostic_counts(result)
    assert f"in doubt: {code}" in repr(result)
    assert json.loads(result.to_json())["verdict"]["doubts"][0]["code"] == code
    assert list_doubts(compare_pair(**options, accept=code)) == []


@pytest.fixture(scope="module")
def shop_with_models():
    events = simulate().events

    def fit_models(days):
        return fit_recommendations(events.filter(pl.col("timestamp") < START + timedelta(days=days)))

    return events, {days: fit_models(days) for days in (0, 3, 14)}


@pytest.mark.parametrize("model", ["V2", "V3"])
@pytest.mark.parametrize("days_leaked", [0, 3, 14])
def test_foresight_detects_models_trained_on_the_window(shop_with_models, days_leaked, model):
    events, recommendations = shop_with_models
    result = compare_pair(recommendations[days_leaked][model], recommendations[0]["V1"], events, window="14d", k=10)
    assert list_doubts(result) == ([("foresight", "new")] if days_leaked else [])
    assert result.verdict.model == (None if days_leaked else "new")


def test_demo_factorization_with_more_factors_matches_documented_values(shop_with_models, monkeypatch):
    events, recommendations = shop_with_models
    monkeypatch.setattr("recoeval.demo.models._FACTORS", 40)
    refitted = fit_recommendations(events.filter(pl.col("timestamp") < START))["V2"]
    result = compare_pair(refitted, recommendations[0]["V3"], events, window="14d", k=10)
    assert [round(result.value("f1@10", model=name), 4) for name in ("new", "old")] == [0.1216, 0.1201]


def test_foresight_doubts_both_leaking_models(shop_with_models):
    events, recommendations = shop_with_models
    result = compare_pair(recommendations[14]["V2"], recommendations[14]["V3"], events, window="14d", k=10)
    assert list_doubts(result) == [("foresight", "old"), ("foresight", "new")]
    assert "--generated-at is not too early" in result.verdict.reasons[0]
    assert (
        list_doubts(compare_pair(recommendations[0]["V2"], recommendations[0]["V3"], events, window="14d", k=10)) == []
    )


def test_foresight_is_reported_for_stored_result(shop_with_models):
    events, recommendations = shop_with_models
    options = {
        "events": events,
        "recs": {"leaked": recommendations[14]["V3"], "honest": recommendations[0]["V3"]},
        **DAY_OPTIONS,
        "window": "14d",
    }
    recoeval.evaluate(**options, out="run", shards=3)
    assert list_doubts(recoeval.compare("run", baseline="honest")) == [("foresight", "leaked")]
    assert recoeval.compare(recoeval.evaluate(**options)).verdict == recoeval.compare("run").verdict


def test_foresight_ignores_model_that_knows_new_items():
    history = pl.DataFrame({"user": range(150), "item": 500, "time": datetime(2026, 3, 1)})
    events = pl.concat([history, EVENTS.with_columns(item=pl.col("user") % 20)], how="vertical_relaxed")
    new = {user: [user % 20 if user < 150 else 0, 99] for user in USERS}
    assert compare_pair(new, {user: [500] for user in USERS}, events).verdict.model == "new"


@pytest.mark.parametrize(
    "directory", ["dt=2026-03-03", "ds=20260309/hour=1", "year=2026/month=3/day=9", "run=2026030312"]
)
def test_dated_after_detects_later_directory(directory):
    write_file(f"new/{directory}/part-0.csv", NEW.write_csv())
    assert_doubted("dated_after", "new", new=f"new/{directory}")
    assert_doubted("dated_after", "new", new="new")


@pytest.mark.parametrize(
    ("column", "value", "is_later"),
    [
        ("generated_at", datetime(2026, 3, 3, 0, 5), True),
        ("generated_at", datetime(2026, 3, 2, 23), False),
        ("trained_until", date(2026, 3, 9), True),
        ("run_date", "09.04.2026", True),
        ("model_version", "als-2026-03-09", True),
        ("version", "v20260309", True),
        ("model_version", 20260302, False),
        ("model_version", "10.11.2", False),
        ("model_digest", b"\xff\xfe", False),
        ("run_id", "manual__2027-01-08", False),
        ("dt", date(2026, 3, 2), False),
        ("release_date", date(2027, 1, 1), False),
    ],
)
def test_dated_after_detects_later_date_column(column, value, is_later):
    assert (
        list_doubts(compare_pair(old=OLD.with_columns(pl.lit(value).alias(column))))
        == [("dated_after", "old")] * is_later
    )


def test_dated_after_ignores_versions_that_differ_by_item():
    assert list_doubts(compare_pair(old=OLD.with_columns(item_version=pl.format("2026-12-2{}", "item")))) == []


def test_dated_after_reads_the_names_in_a_model_column():
    recs = pl.concat([OLD.with_columns(version=pl.lit("a")), NEW.with_columns(version=pl.lit("b-2026-03-09"))])
    result = recoeval.compare(events=EVENTS, recs=recs, model_column="version", **DAY_OPTIONS)
    assert list_doubts(result) == [("dated_after", "b-2026-03-09")]


def test_different_users_detects_arms_of_online_test():
    user = pl.col("user")
    assert_doubted("different_users", "new", old=OLD.filter(user < 20), new=NEW.filter(user >= 20))
    assert compare_pair(old=OLD.filter(user < 20)).verdict.model == "new"


def test_low_ratings_detects_missing_rating_threshold():
    events = EVENTS.with_columns(rating=1 + pl.col("user") % 5)
    assert_doubted("low_ratings", None, events=events)
    for overrides in (
        {"min_rating": 1},
        {"events": events.with_columns(label=pl.col("rating") > 3)},
        {"events": EVENTS.with_columns(rating=pl.lit("PG"))},
    ):
        assert list_doubts(compare_pair(**{"events": events} | overrides)) == []


def test_rank_against_score_detects_ascending_scores():
    reversed_lists = OLD.with_columns(score=pl.col("rank") / 10)
    assert_doubted("rank_against_score", "old", old=reversed_lists.sample(fraction=1, shuffle=True, seed=0))
    assert_doubted(
        "rank_against_score", "old", old=reversed_lists.group_by("user").agg(recs=pl.struct("item", "score"))
    )
    assert compare_pair(old=reversed_lists, column="score=none").verdict.model == "new"
    assert compare_pair(old=reversed_lists.with_columns(-pl.col("score"))).verdict.model == "new"


@pytest.mark.parametrize(("other_hits", "expected"), [([90, 40, 10], ["new"]), ([30, 40, 50], [])])
def test_rising_hits_are_doubted_only_against_model_whose_hits_fall(other_hits, expected):
    hits = {
        model: pl.DataFrame({"position": [1, 5, 9], "hits": counts})
        for model, counts in {"old": [10, 40, 90], "new": other_hits}.items()
    }
    assert [doubt.other for doubt in check_rising_hits("old", 9, hits)] == expected


@pytest.mark.parametrize(("run_count", "is_doubted"), [(1, False), (10, True)])
def test_row_order_is_doubted_if_lists_are_interleaved(run_count, is_doubted):
    slots = pl.DataFrame({"position": range(1, 11), "item": [5, 3, 8, 1, 9, 2, 7, 4, 6, 0]})
    assert any(check_row_order("old", slots, run_count, 1, 5)) == is_doubted


def test_only_positives_detects_ranked_test_pairs():
    assert_doubted("only_positives", "new", new=EVENTS.drop("time"))


def test_doubt_applies_only_to_its_candidate():
    verdict = recoeval.compare(
        events=EVENTS, recs={"old": OLD, "test_pairs": EVENTS.drop("time"), "new": NEW}, **DAY_OPTIONS
    ).verdict
    assert (verdict.model, [doubt.model for doubt in verdict.doubts]) == ("new", ["test_pairs"])
