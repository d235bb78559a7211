"""The gate does not depend on which rows of a table come first."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from gate_mutations import (
    KNOWN_USER_COUNT,
    USER,
    add_candidate_impressions,
    build_comparison,
    insert_positives,
    write_baseline_ranks_as_scores,
)
from support import START, run_on_test_set

import recoeval

pytestmark = pytest.mark.kernel_mode("compiled")
IS_INTERACTION = pl.col("flag")


def build_events_with_impressions(**columns):
    """Return a log that favours the candidate, with thousands of interactions before its first impression."""
    events = add_candidate_impressions(build_comparison(0.6, 0.5), "flag", True, False).events
    return events.with_columns(**columns).drop("flag")


@pytest.mark.parametrize("method", ["write_parquet", "write_csv"])
@pytest.mark.parametrize(
    "outcome",
    [
        pl.when(IS_INTERACTION).then(pl.format("order {}", USER)),
        pl.when(IS_INTERACTION).then(pl.format("reply {}", USER % 3)).otherwise(pl.lit("ignored")),
    ],
)
def test_outcome_column_whose_zeros_come_last_is_doubted(outcome, method):
    getattr(build_events_with_impressions(reference=outcome), method)("events")
    assert replace(build_comparison(0.6, 0.5), events="events").get_decision() == "inconclusive"


def test_event_type_column_with_leading_nulls_is_found_in_parquet():
    event_type = pl.when(IS_INTERACTION).then(pl.lit("click")).otherwise(pl.lit("impression"))
    events = build_events_with_impressions(kind_of_row=pl.when(pl.col("time") > START).then(event_type))
    events.sort("time").write_parquet("events.parquet")
    assert replace(build_comparison(0.6, 0.5), events="events.parquet").get_decision() == "error"


@pytest.mark.parametrize("has_model_column", [False, True])
def test_later_version_is_doubted_beside_a_fallback_version(has_model_column):
    comparison = build_comparison(0.6, 0.5)
    is_known = USER < KNOWN_USER_COUNT
    version = pl.when(is_known).then(pl.lit(f"als-{START + timedelta(days=7):%F}")).otherwise(pl.lit("popular"))
    models = {
        "old": comparison.old.with_columns(model_version=pl.lit("als-2026-03-01")),
        "new": insert_positives(comparison.new, is_known).with_columns(model_version=version).reverse(),
    }
    options = {"recs": models}
    if has_model_column:
        table = pl.concat(rows.with_columns(model=pl.lit(name)) for name, rows in models.items())
        options = {"recs": table, "model_column": "model"}
    result = recoeval.compare(events=comparison.events, baseline="old", generated_at=START, window="1d", **options)
    assert result.findings.filter(code="dated_after", status="failed")["model"].to_list() == ["new"]


def test_ranks_as_scores_are_doubted_despite_an_averaged_tie():
    comparison = write_baseline_ranks_as_scores(build_comparison(0.6, 0.5))
    score = pl.when(pl.int_range(pl.len()) < 2).then(1.5).otherwise("score")
    assert replace(comparison, old=comparison.old.with_columns(score=score)).get_decision() == "inconclusive"


def test_grade_is_no_score_beside_predictions_that_start_clipped():
    row = pl.int_range(4_000, eager=True)
    table = pl.DataFrame(
        {"user": row % 400, "item": row // 400, "score": row % 5, "pred": (6 - row / 1_100).clip(1, 5)}
    )
    with pytest.raises(recoeval.DataError, match="may be the truth"):
        run_on_test_set({1: [1]}, recs=table)


def test_later_version_is_doubted_after_the_first_rows_of_a_text_file():
    comparison = build_comparison(0.6, 0.5)
    version = pl.when(USER < 500).then(pl.lit("popular")).otherwise(pl.lit("als-2026-03-09"))
    comparison.new.with_columns(model_version=version).write_csv("new.csv")
    models = {"old": comparison.old, "new": "new.csv"}
    result = recoeval.compare(events=comparison.events, recs=models, generated_at=START, window="1d")
    assert result.findings.filter(code="dated_after", status="failed")["model"].to_list() == ["new"]
