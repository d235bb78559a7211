"""Messages, exit codes, and failures to write the output."""

import subprocess
import sys
from datetime import date
from pathlib import Path

from support import SHOP, WEEK_FLAGS, write_file

from recoeval import DataError, GateError, NotReadyError
from recoeval.cli import backfill
from recoeval.cli.output import OutputFormat

EVALUATE_ARGUMENTS = ["evaluate", *WEEK_FLAGS, "--recs", SHOP / "v1.csv"]
EVALUATE_COMMAND = [sys.executable, "-m", "recoeval", *EVALUATE_ARGUMENTS]


def test_invalid_option_error_names_the_flag(cli_in_process):
    assert cli_in_process(*EVALUATE_ARGUMENTS, "--min-rating", "x", code=2).stderr.startswith(
        "recoeval: --min-rating cannot be"
    )


def test_unexpected_argument_is_redacted(cli_in_process):
    process = cli_in_process(*EVALUATE_ARGUMENTS, "http://me:SEK/RET@127.0.0.1:9/a?b=c d&sig=SEKRET", code=2)
    assert "SEK" not in process.stderr


def test_report_does_not_overwrite_another_html_file(cli_in_process):
    cli_in_process(*EVALUATE_ARGUMENTS, "--report", write_file("index.html", "<h1>Mine</h1>"), code=2)
    assert Path("index.html").read_text() == "<h1>Mine</h1>"


def test_closed_pipe_does_not_change_the_exit_code():
    with subprocess.Popen([*EVALUATE_COMMAND, "--report", "page.html"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert Path("page.html").exists()


def test_full_disk_on_standard_output_is_a_usage_error():
    with open("/dev/full", "w") as full_device:
        process = subprocess.run(EVALUATE_COMMAND, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr.count("\n") == 1


def test_backfill_prints_flags_and_returns_the_most_severe_exit_code(monkeypatch, capsys):
    errors = [NotReadyError("Pass `--allow-partial`."), DataError("Pass `--window all`."), GateError("Closed.")]
    outcomes = [(date(2026, 3, day), error) for day, error in enumerate(errors, 1)]
    monkeypatch.setattr(backfill, "run_backfill", lambda *_: outcomes)
    assert backfill.run_and_print_backfill(Path("job.toml"), "", "", "1d", OutputFormat.TABLE) == 3
    captured = capsys.readouterr()
    assert captured.err.splitlines()[:2] == ["2026-03-01: Pass --allow-partial.", "2026-03-02: Pass --window all."]
    assert captured.out.splitlines()[-1] == "2026-03-03  stored, gate closed"
