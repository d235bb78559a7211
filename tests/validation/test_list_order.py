import numpy as np
import polars as pl
import pytest
from support import get_diagnostic_counts, run_on_test_set

import recoeval
from recoeval.validation import list_order

POSITIVES = {user: [1] for user in range(30)}
IMPRESSIONS = pl.DataFrame({"request_id": range(20), "user": range(20)}).join(
    pl.DataFrame({"item": list("abc"), "position": [1, 2, 3], "label": [0, 1, 0], "score": [0.1, 0.9, 0.05]}),
    how="cross",
)


def build_scored_lists(scores):
    return pl.DataFrame({"user": range(30)}).join(pl.DataFrame({"item": [1, 2, 3], "score": scores}), how="cross")


def get_doubted_lists(result):
    return dict(result.diagnostics.filter(code="rank_against_score").select("table", "count").rows())


@pytest.mark.parametrize(
    ("scores", "is_doubted"), [([1, 2, 3], True), ([0.0, 1.0, 5.0], True), ([3, 2, 1], False), ([0.1, 0.2, 0.3], False)]
)
def test_ascending_integer_scores_are_doubted(scores, is_doubted):
    result = run_on_test_set(POSITIVES, recs=build_scored_lists(scores))
    assert ("rank_against_score" in get_diagnostic_counts(result)) == is_doubted


@pytest.mark.parametrize("first_reversed_user", [0, 400, 1_000])
def test_probes_of_large_table_find_reversed_lists_after_first_rows(first_reversed_user, monkeypatch):
    monkeypatch.setattr(list_order, "_PROBE_ROWS", 4)
    users, ranks = np.repeat(np.arange(1_000), 4), np.tile([1, 2, 3, 4], 1_000)
    scores = np.where(users >= first_reversed_user, ranks, -ranks) / 10
    pl.DataFrame({"user": users, "item": ranks, "rank": ranks, "score": scores}).write_parquet("recs.parquet")
    counts = get_diagnostic_counts(run_on_test_set(POSITIVES, recs="recs.parquet"))
    assert counts.get("rank_against_score", 0) == 1_000 - first_reversed_user


@pytest.mark.parametrize("sort_column", ["user", "model"])
def test_probes_find_one_reversed_model_in_a_shared_table(sort_column, monkeypatch):
    monkeypatch.setattr(list_order, "_PROBE_ROWS", 12)
    users, ranks = np.repeat(np.arange(1_000), 4), np.tile([1, 2, 3, 4], 1_000)
    lists = pl.DataFrame({"user": users, "item": ranks, "rank": ranks, "score": -ranks / 10})
    models = [lists.with_columns(model=pl.lit(name)) for name in "abc"]
    models.append(lists.head(120).with_columns(-pl.col("score"), model=pl.lit("reversed")))
    pl.concat(models).sort(sort_column, maintain_order=True).write_parquet("recs.parquet")
    assert get_doubted_lists(run_on_test_set(POSITIVES, recs="recs.parquet", model_column="model")) == {"reversed": 30}


def test_ascending_integer_scores_are_doubted_after_another_models_rows():
    fractions = build_scored_lists([0.3, 0.2, 0.1]).with_columns(model=pl.lit("fractions"))
    ranks = build_scored_lists([1.0, 2.0, 3.0]).with_columns(model=pl.lit("ranks"))
    result = run_on_test_set(POSITIVES, recs=pl.concat([fractions, ranks]), model_column="model")
    assert get_doubted_lists(result) == {"ranks": 30}


def test_logged_position_that_contradicts_score_is_an_error():
    with pytest.raises(recoeval.DataError, match=r"disagrees .* in 20 of 20 lists.*recs\.rank=none"):
        recoeval.evaluate(events=IMPRESSIONS, recs=IMPRESSIONS)
    for column, expected_mrr in {"recs.rank=none": 1, "recs.score=none": 1 / 2}.items():
        assert recoeval.evaluate(events=IMPRESSIONS, recs=IMPRESSIONS, column=column).value("mrr") == expected_mrr


@pytest.mark.parametrize("with_scores", [False, True])
def test_column_that_restarts_ranks_is_an_error(with_scores):
    home = pl.DataFrame({"user": range(30)}).join(pl.DataFrame({"item": [1, 2], "rank": [1, 2]}), how="cross")
    cart = home.head(4).with_columns(item=pl.col("item") + 10)
    recs = pl.concat([home.with_columns(widget=pl.lit("home")), cart.with_columns(widget=pl.lit("cart"))])
    if with_scores:
        recs = recs.with_columns(score=1 / pl.col("item"))
    with pytest.raises(recoeval.DataError, match="'widget' gives 2 of 30 users more than one list"):
        run_on_test_set(POSITIVES, recs=recs)


def test_column_that_labels_tied_items_is_no_error():
    items = pl.DataFrame({"item": [1, 2, 3], "rank": [1, 2, 2], "origin": ["knn", "als", "knn"]})
    assert run_on_test_set(POSITIVES, recs=pl.DataFrame({"user": range(30)}).join(items, how="cross")).value("mrr") == 1
