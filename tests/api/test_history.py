from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from support import build_recommendations, get_diagnostic_counts, write_file

import recoeval

JOB = 'events = "events"\ngenerated_at = "{date}"\nwindow = "1d"\nk = 1\nstore = "runs"\n'


def write_recommendations(path, hit_count):
    lists = {user: [(user + (user >= hit_count)) % 50] for user in range(1000)}
    write_file(path, build_recommendations(lists).write_csv())


def build_store(live_hits, new_hits=None, metrics="f1"):
    """Run one date for each number of hits among 1,000 users, and return the last result.

    Without `new_hits`, the candidate is one undated file with 500 hits.
    """
    days = [date(2026, 3, 2) + timedelta(days=offset) for offset in range(len(live_hits))]
    users = pl.DataFrame({"user": range(1000)}).with_columns(item=pl.col("user") % 50)
    users.join(pl.DataFrame({"time": [days[0] - timedelta(days=1), *days]}), how="cross").write_parquet("events")
    new_path = "new/{date}" if new_hits else "new"
    write_file("job.toml", f'{JOB}metrics = "{metrics}"\nrecs = {{live = "live/{{date}}", new = "{new_path}"}}\n')
    for index, day in enumerate(days):
        write_recommendations(f"live/{day}", live_hits[index])
        write_recommendations(new_path.format(date=day), new_hits[index] if new_hits else 500)
        result = recoeval.run("job.toml", date=day)
    return result


def test_baseline_fall_is_one_move_and_closes_gate():
    result = build_store([500, 505, 495, 500, 50, 55])
    assert (result.verdict.decision, result.verdict.doubts[0].code) == ("inconclusive", "baseline_fell")
    assert "unusually poor since 2026-03-06" in result.verdict.reasons[0]
    with pytest.raises(recoeval.GateError, match="live has been unusually poor") as error:
        recoeval.history("runs", gate=True)
    history = error.value.result
    assert history.moves.select("date", "last_date", "model").rows() == [(date(2026, 3, 6), date(2026, 3, 7), "live")]
    assert "+0.4450 inconclusive" in " ".join(repr(history).split())


def test_until_ignores_later_runs():
    build_store([500, 505, 495], [600, 610, 100])
    assert recoeval.history("runs", until="2026-03-03").history["date"].max() == date(2026, 3, 3)
    assert recoeval.compare("runs", until="2026-03-03").metadata.dates == ["2026-03-02", "2026-03-03"]
    with pytest.raises(recoeval.DataError, match="no runs through 2026-03-01"):
        recoeval.compare("runs", until="2026-03-01")
    with pytest.raises(recoeval.UsageError, match="runs of a store"):
        recoeval.compare("runs/date=2026-03-02", until="2026-03-03")


@pytest.mark.parametrize("damaged", ["manifest.json", "trend.parquet"])
def test_corrupt_runs_are_reported_skipped_and_replaced(damaged):
    build_store([500] * 3)
    write_file(f"runs/date=2026-03-03/{damaged}", "{ cut")
    for name in ("2026-02-30", "2026-03-01"):
        Path(f"runs/date={name}").mkdir()
    history = recoeval.history("runs", gate=True)
    assert history.diagnostics["table"].to_list() == ["date=2026-02-30", "date=2026-03-01", "date=2026-03-03"]
    recoeval.run("job.toml", date="2026-03-03")
    assert recoeval.history("runs").history["date"].n_unique() == 3


def test_check_with_job_file_reads_recommendations_of_its_date():
    build_store([500, 400, 400])
    job = Path("job.toml").read_text().replace("{date}", "{date-7d}")
    write_file("job.toml", job)
    first, changed, stale = (recoeval.check("job.toml", date=f"2026-03-0{day}") for day in (2, 3, 4))
    assert (first.passed, changed.passed, stale.passed) == (True, True, False)
    assert "no_previous" in get_diagnostic_counts(first)
    assert stale.checks.filter(~pl.col("passed"))["check"].to_list() == ["unchanged"]
    assert not recoeval.check(write_file("job.toml", job + "[check]\nmax_churn = 0.05"), date="2026-03-03").passed
    with pytest.raises(recoeval.NotReadyError):
        recoeval.check("job.toml", date="2026-03-05")


def test_gate_and_options_reject_missing_inputs(cli_in_process):
    build_store([500])
    Path("empty").mkdir()
    assert "no runs" in cli_in_process("history", "empty", "--gate", code=5).stderr
    assert "--until" in cli_in_process("run", "job.toml", "--date", "2026-03-02", "--every", "7d", code=2).stderr
    write_file("job.toml", Path("job.toml").read_text() + "[check]\nmax_unknown = 0.01")
    assert "Add items" in cli_in_process("check", "job.toml", "--date", "2026-03-02", code=2).stderr


def test_text_and_page_report_incident_once():
    build_store([500, 500, 50, 50], [500, 500, 500, 100], metrics="f1,recall")
    history = recoeval.history("runs")
    assert history.moves["incident"].to_list() == [1] * 4
    assert len(history.metadata.alarms) == 1
    history.report("page.html")
    for output in (" ".join(repr(history).split()), Path("page.html").read_text(encoding="utf-8")):
        assert output.count(" moved from ") == 1
        assert "2026-03-04 to 2026-03-05, live, new" in output
        assert "f1@1 (1d) of live moved from 0.5000 to 0.0500" in output
        assert "Other metrics that moved: recall." in output
