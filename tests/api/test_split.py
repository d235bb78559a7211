import shlex
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from support import build_recommendations, write_file

import recoeval

# Each of 350 users has one event per week for five weeks, from Monday 5 January.
EVENTS = pl.DataFrame(
    [
        (f"{user:04}", user % 50, datetime(2026, 1, 5, 9) + timedelta(days=7 * week + user % 7))
        for week in range(5)
        for user in range(350)
    ],
    ["user_id", "item_id", "timestamp"],
    orient="row",
)


def test_split_writes_folds_and_prints_a_working_command(cli_in_process):
    write_file("events.csv", EVENTS.write_csv() + "0001,7,2026-02-09T00:30:00\n")
    result = recoeval.split(events="events.csv", window="7d", folds=2, out="folds")
    expected_folds = [("2026-01-27", 1100, 350), ("2026-02-03", 1450, 301)]
    assert result.folds.select("cutoff", "train", "test").rows() == expected_folds
    test = pl.read_parquet("folds/cutoff=2026-01-27/test.parquet", hive_partitioning=False)
    assert test.row(0) == ("0001", 1, "2026-01-27T09:00:00.000000")
    for model in ("old", "new"):
        for cutoff in result.folds["cutoff"]:
            build_recommendations({1: [1]}).write_parquet(write_file(f"recs/{model}/{cutoff}.parquet", ""))
    assert "mean of 2 dates" in cli_in_process(*shlex.split(result.metadata.next_command)[1:]).stdout


def test_split_skips_an_incomplete_last_day_and_keeps_foreign_files():
    events = pl.concat([EVENTS] * 3 + [EVENTS.head(1).with_columns(timestamp=datetime(2026, 2, 9, 1))])
    options = {"events": events, "window": "7d", "out": "folds"}
    assert recoeval.split(**options).folds["cutoff"].to_list() == ["2026-02-02"]
    with pytest.raises(recoeval.NotReadyError):
        recoeval.split(**options, at="2026-02-05")
    with pytest.raises(recoeval.DataError, match="nothing to train on"):
        recoeval.split(**options, folds=5)
    write_file("folds/cutoff=2026-02-02/model.bin", "weights")
    with pytest.raises(recoeval.UsageError, match="will not be replaced"):
        recoeval.split(**options)
    assert Path("folds/cutoff=2026-02-02/test.parquet").exists()


def test_split_preserves_text_that_is_not_a_canonical_number():
    rows = [f"{day},{day},2026-03-{day:02},{'5.10' if day % 2 else '5.1'},4.50,0.25\n" for day in range(1, 15)]
    Path("events.csv").write_text("user,item,timestamp,app_version,rating,share\n" + "".join(rows))
    recoeval.split(events="events.csv", window="7d", at="2026-03-08", out="folds")
    train = pl.read_parquet("folds/cutoff=2026-03-08/train.parquet")
    assert train.select("app_version", "rating", "share").rows()[:2] == [("5.10", 4.5, 0.25), ("5.1", 4.5, 0.25)]


def test_fold_without_test_rows_is_rejected():
    with pytest.raises(recoeval.DataError, match="no event in the window"):
        recoeval.split(events=EVENTS, window="7d", at="2026-06-01", allow_partial=True, out="folds")


def test_closed_day_does_not_stop_split():
    events = pl.DataFrame({"user": range(150), "item": 1}).join(
        pl.DataFrame({"time": [datetime(2026, 2, day) for day in range(1, 22) if day != 18]}), how="cross"
    )
    options = {"events": events, "window": "7d", "at": "2026-02-15", "out": "folds"}
    with pytest.raises(recoeval.NotReadyError):
        recoeval.split(**options)
    assert recoeval.split(**options, closed="2026-02-18").folds["test"].item() == 6 * 150
