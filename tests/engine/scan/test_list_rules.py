"""The rules for order, duplicates and list keys, through the public API."""

import polars as pl
import pytest
from support import (
    V1,
    assert_matches_v1,
    assert_means,
    build_recommendations,
    get_diagnostic_counts,
    run_on_test_set,
    run_shop_job,
)

import recoeval

RANK = pl.col("rank")


@pytest.mark.parametrize(
    "transform",
    [
        lambda rows: rows.with_columns(RANK - 1),
        lambda rows: rows.with_columns(RANK * 10).reverse(),
        lambda rows: rows.with_columns(RANK.cast(pl.Float32) / 2).sort("item"),
        lambda rows: rows.with_columns(RANK.cast(pl.UInt8) + 252).sort("rank"),
        lambda rows: pl.concat([rows, rows]),
        lambda rows: rows.drop("rank"),
        lambda rows: rows.sort("rank").drop("rank"),
        lambda rows: rows.select("user", "item", score=2**60 - RANK).reverse(),
        lambda rows: rows.with_columns(rank=1, score=-RANK).reverse(),
        lambda rows: rows.with_columns(model=pl.when(RANK == 1).then(pl.lit("als")).otherwise(pl.lit("popular"))),
    ],
)
def test_equivalent_order_encodings_give_same_metrics(transform):
    assert_matches_v1(run_shop_job(recs=transform(build_recommendations(V1))))


def test_repeated_item_occupies_two_slots_and_scores_once():
    result = run_on_test_set({1: ["a", "b"]}, recs={1: ["a", "a", "b"]})
    assert_means(result, {"precision": 2 / 3, "map": 5 / 6})
    assert get_diagnostic_counts(result) == {"repeated_hits": 1, "only_positives": 3}


@pytest.mark.parametrize("value", [None, float("nan")])
@pytest.mark.parametrize("order", ["rank", "score"])
@pytest.mark.parametrize("sort_column", ["user", "item"])
def test_missing_order_is_rejected_even_for_unscored_user(order, value, sort_column):
    order_with_gap = pl.when(pl.col("user") == "u5", RANK == 2).then(value).otherwise(RANK * 1.0)
    with pytest.raises(recoeval.DataError, match=f"{order}.* in 1 row, such as user u5"):
        run_shop_job(
            recs=build_recommendations(V1)
            .select("user", "item", order_with_gap.alias(order))
            .sort(sort_column, maintain_order=True)
        )


def test_several_models_in_one_table_require_model_column():
    two_models = pl.concat(
        [
            build_recommendations(V1).with_columns(arm=pl.lit("v2")),
            build_recommendations(V1).with_columns(rank=4 - RANK, arm=pl.lit("v10")),
        ]
    )
    with pytest.raises(recoeval.DataError, match="model_column"):
        run_shop_job(recs=two_models)
    with pytest.raises(recoeval.DataError, match="'version' gives 4 of 4"):
        run_shop_job(recs=two_models.select("user", "item", score=-RANK, version="arm"))
    result = run_shop_job(recs=two_models, model_column="arm")
    assert result.metadata.models == ["v2", "v10"]
    assert_means(result, {"mrr": 3 / 8}, model="v2")


def test_user_id_on_first_row_only_is_rejected():
    with pytest.raises(recoeval.DataError, match="every row"):
        run_shop_job(recs=build_recommendations(V1).with_columns(pl.when(RANK == 1).then("user")))


def test_served_population_excludes_users_without_list():
    assert_means(run_shop_job(population="served"), {"recall": 1 / 2})
    assert get_diagnostic_counts(run_shop_job(recs={"u2": [15]}))["mostly_unserved"] == 3


def test_slots_of_a_list_that_is_read_again_count_once():
    # User 2's list looks complete in the first pass, but continues in the last row.
    lists = build_recommendations({user: [1, 2, 9, 3] for user in range(1, 5)})
    lists = pl.concat([lists, pl.DataFrame({"user": 2, "item": 8, "rank": 0})])
    items = pl.DataFrame({"item": [1, 2, 3], "genre": ["a", "b", "a"]})
    checks = recoeval.check(recs=lists, items=items, k=3).checks
    assert checks.filter(check="unknown").select("count", "total").row(0) == (5, 17)
    # Of the scored users' top 3, user 1 has item 9 and user 2 has item 8.
    result = run_on_test_set({1: [1], 2: [1]}, recs=lists, items=items, features="genre", metrics="ild", k=3)
    assert get_diagnostic_counts(result)["no_features"] == 2
