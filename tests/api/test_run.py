"""Scheduled runs of a job file, and the history of their store."""

import json
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import SHOP, V1, assert_matches_v1, build_recommendations, write_file

import recoeval

JOB = f"""events = "{SHOP.as_posix()}/events.csv"
generated_at = "{{date-7d}}"
window = "7d"
k = 3
store = "runs"
[recs]
v1 = "recs/{{date-7d:%Y%m%d}}"
"""


def write_job_file(text=JOB, days=(2,)):
    for day in days:
        write_file(f"job/recs/202603{day:02}/part-0.csv", build_recommendations(V1).write_csv())
    return write_file("job/job.toml", text)


def test_job_file_substitutes_dates_and_resolves_relative_paths():
    assert_matches_v1(recoeval.run(write_job_file(), date=date(2026, 3, 9)))
    assert_matches_v1(recoeval.load("job/runs/date=2026-03-09"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB.replace("k = 3", ""), "no k"),
        (JOB.replace("window", "windows"), "Did you mean window"),
        (JOB + 'seen = "drop"', "under .recs."),
        (JOB.replace("{date-7d}", "{today}"), "not a valid placeholder"),
        (JOB.replace("k = 3", "k = 0"), "`k` cannot be 0"),
        ("k = ", "TOML"),
    ],
)
def test_invalid_job_file_is_a_usage_error(text, message):
    with pytest.raises(recoeval.UsageError, match=message):
        recoeval.run(write_job_file(text), date="2026-03-09")


def test_backfill_continues_after_a_date_that_is_not_ready(cli_in_process):
    process = cli_in_process(
        "run", write_job_file(days=(1, 3)), "--date", "2026-03-08", "--until", "2026-03-10", "--format", "json", code=4
    )
    assert [run["exit_code"] for run in json.loads(process.stdout)["runs"]] == [0, 4, 0]
    assert recoeval.history("job/runs").history["date"].dt.day().unique().to_list() == [8, 10]


def test_failed_gate_still_stores_the_result(cli_in_process):
    cli_in_process(
        "run",
        write_job_file("gate = true\n" + JOB + f'v2 = "{SHOP.as_posix()}/v2.csv"'),
        "--date",
        "2026-03-09",
        code=5,
    )
    assert recoeval.load("job/runs/date=2026-03-09").verdict.decision == "inconclusive"


def test_concurrent_runs_of_one_date_leave_one_run():
    command = [sys.executable, "-m", "recoeval", "run", write_job_file(), "--date", "2026-03-09"]
    assert [run.wait() for run in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]] == [0] * 3
    assert [path.name for path in Path("job/runs").iterdir()] == ["date=2026-03-09"]
    assert_matches_v1(recoeval.load("job/runs/date=2026-03-09"))


def run_daily_jobs(*, new_id_share=0.0, last_hit_share=0.5, last_settings=""):
    """Run a job on eight days with one event for each of 2,000 users, and return the history. The last day differs."""
    rng = np.random.default_rng(0)
    users = np.arange(2000)
    daily_events = []
    for day in range(9):
        ids = users + 10_000 * (day == 8) * (rng.random(2000) < new_id_share)
        is_hit = rng.random(2000) < (last_hit_share if day == 8 else 0.5)
        daily_events.append(
            pl.DataFrame(
                {"user": ids, "item": is_hit.astype(int), "time": datetime(2026, 3, 1, 12) + timedelta(days=day)}
            )
        )
    pl.concat(daily_events).write_parquet("events.parquet")
    pl.DataFrame({"user": users, "item": 1}).write_parquet("recs.parquet")
    text = 'events = "events.parquet"\ngenerated_at = "{date}"\nwindow = "1d"\nk = 1\nstore = "runs"\n'
    text += 'recs = {v1 = "recs.parquet"}\n'
    for day in range(2, 10):
        recoeval.run(write_file("job.toml", text + last_settings * (day == 9)), date=date(2026, 3, day))
    return recoeval.history("runs")


def test_history_attributes_fall_to_new_user_ids():
    (move,) = run_daily_jobs(new_id_share=0.2).moves.filter(metric="recall").to_dicts()
    assert (move["date"], move["change"]) == (date(2026, 3, 9), pytest.approx(-0.2, abs=0.05))
    assert move["cold_share"] == move["unserved_share"] == pytest.approx(0.2, abs=0.02)
    assert move["returning_value"] == pytest.approx(0.5, abs=0.03)
    assert "quality is not the cause" in move["explanation"]
    assert "new ids" in move["explanation"]


def test_history_attributes_fall_to_the_model():
    history = run_daily_jobs(last_hit_share=0.4)
    assert "moved too" in history.moves.filter(metric="recall")["explanation"].item()
    assert "!" in repr(history)


def test_history_marks_changed_settings_without_reporting_a_move():
    history = run_daily_jobs(last_hit_share=0.4, last_settings='population = "served"')
    assert history.moves.is_empty()
    assert history.history.filter(metric="recall")["settings_changed"].to_list() == [None] * 7 + ["population, recs"]


def test_invalid_job_file_value_is_named_by_its_key_on_the_command_line(cli_in_process):
    job_path = write_job_file('min_rating = "high"\n' + JOB)
    assert "`min_rating` cannot be 'high'" in cli_in_process("run", job_path, "--date", "2026-03-09", code=2).stderr
