"""Checks on new recommendations."""

import polars as pl
import pytest
from support import SHOP, V1

import recoeval


def test_check_counts_violations():
    recommendations = {"u1": [12, 12, 99], "u2": [11], "u9": [11, 13, 14]}
    result = recoeval.check(
        recs=recommendations,
        events=SHOP / "events.csv",
        previous=SHOP / "v1.csv",
        items=SHOP / "items.csv",
        generated_at="2026-03-02",
    )
    assert {row["check"]: (row["count"], row["total"], row["passed"]) for row in result.checks.to_dicts()} == {
        "served": (2, 3, False),
        "short": (1, 3, False),
        "repeated": (1, 3, False),
        "unknown": (1, 7, False),
        "seen": (2, 7, True),
        "concentration": (5, 7, True),
        "churn": (1, 4, True),
        "lost_users": (2, 4, False),
        "unchanged": (0, 3, True),
    }


def test_check_exit_codes(cli_in_process):
    cli_in_process("check", "--recs", SHOP / "v1.csv")
    pl.DataFrame({"user": range(100), "items": [[1, 2, 3]] * 100}).write_parquet("same.parquet")
    assert "concentration" in cli_in_process("check", "--recs", "same.parquet", code=5).stderr
    cli_in_process("check", "--recs", "same.parquet", "--max-concentration", "1")
    cli_in_process("check", "--recs", "same.parquet", "--max-churn", "0.5", code=2)


def test_check_rejects_events_without_overlap_or_active_users():
    with pytest.raises(recoeval.DataError, match="shares no item"):
        recoeval.check(recs={"u1": [99]}, events=SHOP / "events.csv")
    with pytest.raises(recoeval.NotReadyError, match="no active user"):
        recoeval.check(recs=V1, events=SHOP / "events.csv", as_of="2026-06-01")


@pytest.mark.parametrize("items", [None, pl.DataFrame({"item": range(1, 5)})], ids=["no catalogue", "catalogue"])
def test_repeat_beyond_k_is_counted(items):
    lists = pl.DataFrame({"user": [1, 1, 1, 2, 2, 2], "item": [1, 2, 1, 2, 3, 4], "rank": [1, 2, 3, 3, 2, 1]})
    checks = recoeval.check(recs=lists, k=1, items=items).checks
    assert checks.filter(check="repeated")["value"].to_list() == [1 / 2]
