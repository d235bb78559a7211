"""Item-to-item jobs, checked against ordinary requests in which every basket is expanded into pairs."""

import random
import re
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import START, assert_means, generate_events, get_diagnostic_counts, write_file

import recoeval
from recoeval.engine.runners import concurrent

NEIGHBORS = {"a": "abc", "b": "ca", "c": "de"}
ORDERS = pl.DataFrame(
    [(1, 10, "a"), (1, 10, "b"), (1, 10, "b"), (1, 11, "c"), (2, 12, "a"), (2, 12, "c"), (2, 12, "d")],
    schema=["user_id", "order_id", "item_id"],
    orient="row",
)
METRICS = "precision,recall,ndcg,ndcg_exp,map,mrr,rbp,auc,bpref,r_precision,coverage"
ITEMS = pl.DataFrame({"item": range(25), "shelf": [f"shelf {item % 3}" for item in range(25)]})


def build_neighbors(lists):
    rows = [(anchor, item, rank) for anchor, items in lists.items() for rank, item in enumerate(items, 1)]
    return pl.DataFrame(rows, schema=["anchor_id", "item_id", "rank"], orient="row")


def generate_neighbors(seed):
    """Generate lists with tied scores, of which some contain their anchor. Some items have no list."""
    rng = random.Random(seed)
    rows = [(anchor, item, rng.randrange(5)) for anchor in range(2, 25) for item in rng.sample(range(25), 8)]
    return pl.DataFrame(rows, schema=["anchor_id", "item_id", "score"], orient="row")


def evaluate_orders(**options):
    defaults = {"events": ORDERS, "recs": build_neighbors(NEIGHBORS), "k": 2, "basket": "order_id"}
    return recoeval.evaluate(**defaults | options)


def expand_requests(requests, neighbors):
    """Return events and recommendations by request id. Each request is a user, an anchor and its event rows."""
    events = pl.concat(
        rows.filter(pl.col("item") != anchor).select("user", "item", "relevance", "revenue", request_id=pl.lit(index))
        for index, (_, anchor, rows) in enumerate(requests)
    )
    anchors = pl.DataFrame([request[:2] for request in requests], schema=["user", "anchor_id"], orient="row")
    lists = anchors.with_row_index("request_id").join(neighbors, on="anchor_id")
    return events, lists.filter(pl.col("item_id") != pl.col("anchor_id")).drop("anchor_id")


def list_basket_requests(events):
    baskets = events.filter(pl.col("time") >= START).partition_by("user", "basket")
    return [
        (rows["user"][0], anchor, rows)
        for rows in baskets
        for anchor in rows.filter(pl.col("relevance") > 0)["item"].unique()
    ]


def list_horizon_requests(events):
    horizon = timedelta(days=3)
    anchors = events.filter(pl.col("time").is_between(START, events["time"].max() - horizon), pl.col("relevance") > 0)
    return [
        (user, anchor, events.filter(pl.col("time").is_between(time, time + horizon, "right"), user=user))
        for user, anchor, time in anchors.select("user", "item", "time").rows()
    ]


@pytest.mark.parametrize(
    ("options", "list_requests"),
    [
        ({"basket": "basket"}, list_basket_requests),
        ({"basket": "basket", "shards": 3, "average": "requests"}, list_basket_requests),
        ({"horizon": "3d"}, list_horizon_requests),
    ],
    ids=["basket", "sharded", "horizon"],
)
def test_results_equal_those_of_expanded_requests(options, list_requests):
    events = generate_events(0, users=15, events=400).with_columns(
        basket=pl.col("time").dt.week(), revenue=pl.int_range(pl.len()) % 7
    )
    neighbors = generate_neighbors(0)
    shared_options = {"k": "3,all", "metrics": METRICS, "value": "revenue", "items": ITEMS, "by": "shelf"}
    shared_options |= {"per_item": True, "average": options.get("average")}
    actual = recoeval.evaluate(events=events, recs=neighbors, generated_at=START, **shared_options | options)
    request_events, request_lists = expand_requests(list_requests(events), neighbors)
    expected = recoeval.evaluate(events=request_events, recs=request_lists, **shared_options)
    for table in ("summary", "segments", "per_item", "value_totals", "positions", "curve"):
        assert_frame_equal(actual.tables[table], expected.tables[table], rel_tol=0, abs_tol=1e-9)
    assert get_diagnostic_counts(actual)["anchor_in_list"] == neighbors.filter(anchor_id=pl.col("item_id")).height


@pytest.mark.parametrize(
    "text",
    [
        "seed_item_id,item_id,rank\na,a,1\na,b,2\na,c,3\nb,c,1\nb,a,2\nc,d,1\nc,e,2\n",
        "item_id,similar_item_id,similarity\na,a,1\na,b,0.5\na,c,0.2\nb,c,0.9\nb,a,0.1\nc,d,0.3\nc,e,0.2\n",
        "item_id,neighbors\na,a b c\nb,c a\nc,d e\n",
        "anchor_id,rec_1,rec_2,rec_3\na,a,b,c\nb,c,a,\nc,d,e,\n",
        '{"item_id": "a", "similar_items": ["a", "b", "c"]}\n{"item_id": "b", "similar_items": ["c", "a"]}\n'
        '{"item_id": "c", "similar_items": ["d", "e"]}\n',
    ],
    ids=["seed", "similar", "packed", "wide", "json"],
)
def test_anchor_column_is_recognized_in_all_layouts(text):
    result = evaluate_orders(recs=write_file("similar.jsonl" if text[0] == "{" else "similar.csv", text))
    assert_means(result, {"mrr": (3 / 4 + 1 / 2) / 2, "recall": (1 + 1 / 3) / 2})
    assert result.population.select("evaluated", "unserved", "no_positives").rows() == [(5, 1, 1)]


def test_basket_is_the_unit_of_a_log_without_users():
    orders = pl.concat(
        [ORDERS.drop("user_id"), pl.DataFrame({"order_id": [None], "item_id": "a"})], how="diagonal_relaxed"
    )
    result = evaluate_orders(events=orders, shards=2)
    assert result.per_user["user"].sort().to_list() == [10, 12]
    assert get_diagnostic_counts(evaluate_orders(events=orders.with_columns(user=1)))["no_basket"] == 1


def test_seen_items_and_anchor_are_dropped_from_the_popular_baseline():
    history = [(2, 1, "a"), (3, 2, "a"), (4, 3, "a"), (1, 4, "b"), (2, 1, "b"), (3, 2, "c")]
    rows = [(*row, START - timedelta(days=1)) for row in history] + [(1, 5, item, START) for item in "abc"]
    events = pl.DataFrame(rows, schema=["user", "order_id", "item", "time"], orient="row")
    options = {"events": events, "generated_at": START, "add_baseline": "popular", "k": 1, "average": "requests"}
    options |= {"metrics": "hit_rate,overlap", "by": "anchor_popularity,history"}
    # The popular list is a, b, c, so the anchors a, b and c get b, a and a.
    result = evaluate_orders(**options)
    assert_means(result, {"hit_rate": 1, "overlap": 1 / 3}, model="popular")
    segments = result.segments.filter(model="recs", metric="hit_rate").select("segment", "requests", "value")
    assert set(segments.rows()) == {("head", 1, 1), ("tail", 2, 1 / 2), ("new", 3, 1 / 3), ("repeat", 2, 1 / 2)}
    # The user had b, which still makes a request, but is neither a positive nor in a list.
    result = evaluate_orders(**options, seen="drop")
    assert result.population["positives"].to_list() == [4, 4]
    assert_means(result, {"hit_rate": 1}, model="popular")
    assert_means(result, {"hit_rate": 2 / 3}, model="recs")


@pytest.mark.kernel_mode("compiled")
def test_large_basket_is_not_expanded_into_pairs():
    # Its 10**10 pairs would not fit in memory.
    items = np.arange(100_000)
    events = pl.DataFrame({"order_id": 1, "item_id": items, "relevance": items % 3 + 1})
    neighbors = pl.DataFrame({"anchor_id": items, "item_id": (items + 1) % len(items), "rank": 1})
    result = evaluate_orders(events=events, recs=neighbors, k=1, train=events.head(50), add_baseline="popular")
    assert_means(result, {"precision": 1, "recall": 1 / (len(items) - 1)}, model="recs")
    assert_means(result, {"precision": 1}, model="popular")


def build_paired_orders(**columns):
    """Return 40 orders of the items 1 and 2, with the lists of a model that misses them and of one that hits."""
    events = pl.DataFrame({"user": np.repeat(range(40), 2), "item": [1, 2] * 40, **columns})
    recs = {"old": build_neighbors({1: [3, 4], 2: [3, 4], 3: [1]}), "new": build_neighbors({1: [2, 3], 2: [1, 3]})}
    return {"events": events.with_columns(order_id="user"), "recs": recs, "basket": "order_id", "k": 1}


def test_verdict_survives_storage_and_checks_tie_order():
    options = build_paired_orders()
    result = recoeval.compare(**options, out="run")
    assert result.verdict.decision == recoeval.compare("run").verdict.decision == "promote"
    assert result.sensitivity.is_empty()
    # The tie rule puts the higher id first, and so favours the candidate.
    tied_lists = pl.DataFrame({"anchor_id": [1, 1, 2, 2], "item_id": [2, 0, 1, 0], "score": 1.0})
    options["recs"] = {"old": build_neighbors({1: [2, 3], 2: [3, 4]}), "new": tied_lists}
    assert [doubt.code for doubt in recoeval.compare(**options).verdict.doubts] == ["tie_order"]


def test_event_without_the_outcome_makes_no_request():
    result = recoeval.compare(**build_paired_orders(kept=[1, 1] * 10 + [0, 1] * 30))
    assert result.sensitivity["users"].drop_nulls().unique().to_list() == [10]


def test_date_in_the_path_of_an_anchor_table_is_checked():
    options = build_paired_orders(time=[START] * 80)
    options["recs"]["new"] = write_file("dt=2026-03-05/lists.csv", options["recs"]["new"].write_csv())
    assert [doubt.code for doubt in recoeval.compare(**options, generated_at=START).verdict.doubts] == ["dated_after"]


def test_explain_sums_the_positives_of_an_anchor():
    options = {"events": ORDERS, "recs": build_neighbors(NEIGHBORS), "basket": "order_id"}
    explanation = recoeval.explain(anchor="a", **options)
    assert explanation.lists.select("item", "hit").rows() == [("b", True), ("c", True)]
    assert explanation.positives.select("item", "requests").rows() == [("b", 1), ("c", 1), ("d", 1)]
    assert "2 scored requests" in repr(explanation)
    with pytest.raises(recoeval.DataError, match="neither a list nor"):
        recoeval.explain(anchor="z", **options)
    with pytest.raises(recoeval.UsageError, match="explained with"):
        recoeval.explain(user=1, **options)


def test_check_and_funnel_take_anchor_tables():
    neighbors = build_neighbors(NEIGHBORS)
    checks = recoeval.check(recs=neighbors, previous=neighbors, k=2, shards=2).checks
    assert checks.filter(~pl.col("passed"))["check"].to_list() == ["unchanged"]
    funnel = recoeval.funnel(events=ORDERS, source=neighbors, basket="order_id")
    assert funnel.union["recall"] == pytest.approx((1 + 1 / 3) / 2)


@pytest.mark.parametrize(
    "options", [{"basket": "basket", "seen": "drop"}, {"horizon": "3d"}], ids=["basket", "horizon"]
)
def test_concurrent_shards_give_the_results_of_one_shard(options, monkeypatch, caplog):
    events = generate_events(0, users=15, events=400).with_columns(basket=pl.col("time").dt.week())
    events = events.with_columns(pl.format("user {}", "user").alias("user"))
    options = options | {"events": events, "recs": {"a": generate_neighbors(0), "b": generate_neighbors(1)}, "k": 3}
    options |= {"generated_at": START, "metrics": "ndcg,coverage", "by": "history", "add_baseline": "popular"}
    expected = recoeval.compare(**options)
    monkeypatch.setattr(concurrent, "_EVENTS_PER_SHARD", 40)
    with caplog.at_level("INFO", "recoeval"):
        actual = recoeval.compare(**options)
    assert re.search(r"into \d+ concurrent shards", caplog.text)
    for table in ("summary", "comparison", "per_user", "population", "diagnostics"):
        assert_frame_equal(getattr(actual, table), getattr(expected, table), check_row_order=False)


@pytest.mark.parametrize(
    ("window_event_count", "row_count", "expected"), [(10**6, 10**6, 1), (10**7, 10**7, 12), (10**7, 10**8, 1)]
)
def test_only_a_large_window_that_fills_its_log_is_split(window_event_count, row_count, expected):
    assert concurrent.count_concurrent_shards(window_event_count, row_count) == expected


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"basket": None}, recoeval.UsageError, "`--basket order_id` .* or `--horizon 30m`"),
        ({"horizon": "next"}, recoeval.UsageError, "one of two options"),
        ({"basket": "cart"}, recoeval.DataError, "no column 'cart', which `--basket` names"),
        ({"basket": "item_id"}, recoeval.UsageError, "is the item column"),
        ({"recs": build_neighbors({"x": "ab"})}, recoeval.DataError, "shares no anchor .*`--column anchor=NAME`"),
        ({"recs": {1: ["a"]}}, recoeval.UsageError, "`--basket` is for item-to-item lists"),
        ({"recs": [build_neighbors(NEIGHBORS), ORDERS]}, recoeval.DataError, "Score them separately"),
        (
            {"basket": None, "column": ["recs.user=anchor_id", "events.user=item_id", "item=item_id"]},
            recoeval.DataError,
            "both the user and the item",
        ),
    ],
)
def test_invalid_inputs_name_the_option(options, error_type, message):
    with pytest.raises(error_type) as raised:
        evaluate_orders(**options)
    assert re.search(message, raised.value.message)
