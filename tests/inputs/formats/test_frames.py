"""In-memory inputs."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from inputs_support import DAY, OPTIONS, RECOMMENDATIONS
from support import V1, assert_matches_v1, assert_means, build_recommendations, run_on_test_set, run_shop_job

import recoeval
from recoeval.config.reading import ReadSettings
from recoeval.inputs.formats.frames import convert_object
from recoeval.inputs.options import ReadOptions

SCORES = [0.9, 0.5, 0.25]


@pytest.mark.parametrize(
    "recommendations",
    [
        V1,
        {user: np.array(items) for user, items in V1.items()},
        {user: dict(zip(items[::-1], SCORES[::-1], strict=True)) for user, items in V1.items()},
        {user: list(zip(items, SCORES, strict=True)) for user, items in V1.items()},
        ([*V1, "u4"], np.array([*([*items, -1] for items in V1.values()), [-1] * 4], np.int32)),
        build_recommendations(V1).to_pandas().set_index("user"),
        build_recommendations(V1).reverse().to_pandas().set_index("rank"),
        build_recommendations(V1).to_dicts(),
        pd.Series(V1),
        (list(V1), list(V1.values())),
        {"u9": None} | {user: (np.array(items), np.array(SCORES)) for user, items in V1.items()},
        {user: [*items, np.nan] for user, items in V1.items()},
        build_recommendations(V1).to_arrow(),
        build_recommendations(V1).lazy(),
    ],
    ids=lambda recommendations: type(recommendations).__name__,
)
def test_in_memory_recommendations(recommendations):
    assert_matches_v1(run_shop_job(recs=recommendations))
    assert_matches_v1(run_shop_job(recs={"v1": recommendations}))


def test_pandas_frame_with_mixed_ids_is_not_modified():
    events = pd.DataFrame({"user": [1, "x"], "item": [7.0, 8.0]})
    before = events.copy()
    assert_means(recoeval.evaluate(events=events, recs={"1": [7], "x": ["a"]}, window="all"), {"recall": 1 / 2})
    pd.testing.assert_frame_equal(events, before)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("other_value", [[("b7", 0.9), ("b8", 0.5)], (np.array(["b7", "b8"]), np.array([0.9, 0.5]))])
def test_dict_values_may_have_different_forms(other_value, step):
    recs = dict([("ann", other_value), ("bob", ["b8", "b7"])][::step])
    assert_means(recoeval.evaluate(events={"ann": ["b8"], "bob": ["b8"]}, recs=recs, **OPTIONS), {"mrr": 3 / 4})


@pytest.mark.parametrize("step", [1, -1])
def test_pandas_column_with_naive_and_zoned_timestamps(step):
    def evaluate_with(timestamp):
        rows = [(1, 8, datetime(2026, 3, 2, 10, 10)), (2, 7, timestamp)][::step]
        hour = {"generated_at": f"{DAY}T10:00", "window": "1h", "allow_partial": True, "timezone": "Asia/Shanghai"}
        events = pd.DataFrame(rows, columns=["user", "item", "time"])
        return recoeval.evaluate(events=events, recs=RECOMMENDATIONS, **OPTIONS | hour)

    assert_means(evaluate_with(datetime.fromisoformat(f"{DAY}T02:10Z")), {"mrr": 3 / 4})
    with pytest.raises(recoeval.DataError, match="1 value, such as '1772417400'"):
        evaluate_with(1772417400)


def test_sets_are_events_but_not_rankings():
    assert_means(recoeval.evaluate(events={1: {8, 9}}, recs={1: [7, 8]}, **OPTIONS), {"mrr": 1 / 2})
    with pytest.raises(recoeval.DataError, match="sets, which have no order"):
        recoeval.evaluate(events={1: [8]}, recs={1: {7, 8}}, **OPTIONS)


@pytest.mark.parametrize("item_ids", [[7, 8, 9], ["a", "b", "c"]])
def test_from_indices_drops_filtered_slots(item_ids):
    scores = np.array([[0.5, np.finfo(np.float32).min]], np.float32)
    recommendations = recoeval.from_indices([1], [[0, 1]], item_ids, scores)
    assert_means(run_on_test_set({1: item_ids[:2]}, recs=recommendations, k=2), {"recall": 1 / 2})
    with pytest.raises(recoeval.DataError, match="scores has shape"):
        recoeval.from_indices([1], [[0, 1]], item_ids, [0.5])


def test_lazily_deduplicated_events_are_on_one_side_of_a_split():
    # Users 0 to 49 have one item on both days. The other two have one event each.
    times = [datetime(2026, 3, 1), datetime(2026, 3, 3)] * 51
    events = pl.LazyFrame({"user": [*np.arange(100) // 2, 50, 51], "item": 1, "timestamp": times})
    recoeval.split(events=events.unique(["user", "item"]), at="2026-03-02", window="2d", out="folds")
    assert pl.read_parquet("folds/*/*.parquet").height == 52


@pytest.mark.parametrize(
    ("build_query", "expected_run_count"),
    [
        (lambda rows: rows.unique("user"), 1),
        (lambda rows: rows.group_by("user").first(), 1),
        (lambda rows: rows.sort("user").head(2), 1),
        (lambda rows: rows.select(pl.all().sample(fraction=0.5)), 1),
        (lambda rows: rows.filter(pl.int_range(pl.len()).shuffle() < 2), 1),
        (lambda rows: rows.rename({"item": "UNIQUE"}).filter(pl.col("user") > 0), 2),
    ],
)
def test_only_a_lazy_query_that_selects_among_rows_runs_once(build_query, expected_run_count):
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return batch

    query = build_query(pl.LazyFrame({"user": [1, 1, 2, 2], "item": range(4)}).map_batches(record_batch))
    table = convert_object(query, "events", ReadOptions.from_settings(ReadSettings.parse({}, []), "events", "events"))
    assert table.collect().equals(table.collect())
    assert len(batches) == expected_run_count
