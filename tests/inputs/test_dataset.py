"""Options that apply to one input, or that relate the events to the recommendations."""

import polars as pl
import pytest
from inputs_support import OPTIONS
from support import assert_means, run_on_test_set, run_shop_job, write_file

import recoeval
from recoeval.config.ranking import Settings
from recoeval.inputs.dataset import Sources, open_dataset
from recoeval.report.command import format_command

RANKING_TABLE = pl.DataFrame({"qid": [1, 1, 1, 2, 2], "label": [-1, 0, 2, 1, 0], "pred": [0.9, 0.5, 0.2, 0.8, 0.1]})


@pytest.mark.parametrize(
    "options",
    [
        {"recs_header": ["ranked=user,item,rank", "scored=user,item,score"]},
        {"recs_header": {"ranked": ["user", "item", "rank"], "scored": "user,item,score"}},
        {"recs_header": ["ranked=user,item,rank", "user,item,score"]},
        {"recs_header": "user,item,value", "column": ["ranked.rank=value", "scored.score=value"]},
        {"recs_header": "user,item,rank", "input_option": "scored.header=user,item,score"},
    ],
)
def test_header_and_columns_per_model(options):
    paths = {"ranked": write_file("a", "1,8,1\n1,7,2\n"), "scored": write_file("b", "1,7,0.1\n1,8,0.9\n")}
    run_on_test_set({1: [8]}, recs=paths, out="run", **options)
    result = recoeval.load("run")
    assert result.summary.filter(metric="mrr")["value"].to_list() == [1, 1]
    assert [metadata.spec.delimiter for metadata in result.metadata.inputs] == [None, ",", ","]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "v3.rank=rank"}, "Unknown input 'v3'"),
        ({"recs_header": "v3=user,item"}, "Unknown input 'v3'"),
        ({"input_option": "event.separator=;"}, "Did you mean events"),
        ({"input_option": "v1.seperator=;"}, "Did you mean separator"),
        ({"input_option": "v1.header_row=first"}, "whole number"),
        ({"column": "v1.rank=timestamp"}, "names a column that no input has"),
        ({"ignore_label": -1}, "needs a relevance or rating column"),
    ],
)
def test_option_that_would_have_no_effect_is_rejected(options, message):
    with pytest.raises(recoeval.UsageError, match=message):
        run_shop_job(**options)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("method", [None, "write_csv", "write_parquet"])
def test_rows_as_items_with_ignored_label(method, shards):
    if method:
        getattr(RANKING_TABLE, method)("table")
    source = "table" if method else RANKING_TABLE
    options = OPTIONS | {"events": source, "recs": source, "column": "item=row", "shards": shards}
    assert_means(recoeval.evaluate(**options), {"mrr": (1 / 3 + 1) / 2})
    assert_means(recoeval.evaluate(**options, ignore_label=-1), {"mrr": (1 / 2 + 1) / 2})


def test_ignored_rows_are_counted():
    settings = Settings.parse({"column": "item=row", "ignore_label": -1}, ["column", "ignore_label"])
    dataset = open_dataset(settings, Sources(RANKING_TABLE, {"ranker": RANKING_TABLE}))
    assert [(diagnostic.code, diagnostic.row_count) for diagnostic in dataset.diagnostics] == [("ignored_label", 1)]
    assert dataset.events.unused_columns == ["pred"]
    assert dataset.events.add_fields(["pred"]).frame.collect()[".pred"].to_list() == [0.5, 0.2, 0.8, 0.1]


def test_rows_as_items_require_the_same_row_order():
    with pytest.raises(recoeval.DataError, match="same queries in the same rows"):
        recoeval.evaluate(events=RANKING_TABLE, recs=RANKING_TABLE.reverse(), column="item=row", **OPTIONS)


def test_rows_as_items_reject_a_lazy_query():
    table = RANKING_TABLE.lazy()
    with pytest.raises(recoeval.UsageError, match="Collect it once"):
        recoeval.evaluate(events=table, recs=table, column="item=row", **OPTIONS)


def test_missing_item_error_suggests_rows_as_items():
    with pytest.raises(recoeval.DataError, match="item=row"):
        recoeval.evaluate(events=RANKING_TABLE, recs=RANKING_TABLE, **OPTIONS)


def test_model_header_applies_to_previous_recommendations_and_to_the_report():
    path = write_file("recs.csv", "1,8,1\n1,7,2\n")
    options = {"recs": {"ranked": path}, "recs_header": ["user,item", "ranked=user,item,rank"]}
    assert recoeval.check(previous={"ranked": path}, **options).metadata.inputs[-1].columns["rank"] == "rank"
    result = recoeval.evaluate(events=write_file("events.csv", "user,item\n1,8\n"), window="all", **options)
    assert "--recs-header user,item --recs-header ranked=user,item,rank" in format_command(result.metadata)
