from support import SHOP, WEEK_FLAGS, write_file


def test_default_model_names_details_and_repeated_flag(cli_in_process):
    for directory in ("live", "new"):
        write_file(f"{directory}/dt=2026-03-02/part-0.csv", (SHOP / "v1.csv").read_text())
    job = ["compare", *WEEK_FLAGS, "--recs", "live/dt=2026-03-02", "--recs", "new/dt=2026-03-02", "--by", "activity"]
    default_output, detailed_output = cli_in_process(*job).stdout, cli_in_process(*job, "--details").stdout
    assert "new and live differ" in default_output
    assert default_output.count("\n") < 45 < detailed_output.count("\n")
    assert "--generated-at is given 2 times" in cli_in_process(*job, "--generated-at", "2026-03-03", code=2).stderr
