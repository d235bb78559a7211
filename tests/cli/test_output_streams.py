import json
import os

import pytest
from support import SHOP, WEEK_FLAGS

import recoeval


def test_json_output_has_documented_keys(cli_in_process):
    process = cli_in_process("evaluate", *WEEK_FLAGS, "--k", "all", "--recs", SHOP / "v1.csv", "--format", "json")
    output = json.loads(process.stdout)
    assert output["summary"][0].keys() >= {"model", "window", "metric", "k", "value", "ci_low", "ci_high", "users"}
    assert {row["k"] for row in output["summary"]} == {3, "all"}
    assert (output["comparison"], output["segments"], output["diagnostics"], output["verdict"]) == ([], [], [], None)


@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        (["--metrics", "recal"], 2, "Did you mean recall"),
        (["--k", ",".join(map(str, range(1, 200)))], 2, "limit"),
        (["--timezone", "Mars"], 2, "--timezone"),
        (["--recs", "nowhere.csv"], 2, "nowhere.csv"),
        (["--recs", SHOP / "v1.csv"], 2, "named v1"),
        (["--recs", SHOP / "users.csv"], 3, "--column item="),
        (["--window", "30d"], 4, "--allow-partial"),
    ],
)
def test_error_is_written_to_stderr_with_exit_code(cli_in_process, flags, exit_code, message):
    process = cli_in_process("evaluate", *WEEK_FLAGS, "--recs", SHOP / "v1.csv", *flags, code=exit_code)
    assert message in process.stderr
    assert not process.stdout


def test_version_flag_prints_version(cli):
    assert cli("--version").stdout == f"recoeval {recoeval.__version__}\n"


def test_help_lists_metrics(cli):
    assert "serendipity" in cli("evaluate", "--help", env=os.environ | {"COLUMNS": "200"}).stdout
