import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from support import FIXTURES, START, build_recommendations, write_file

import recoeval

USERS = range(200)
EVENTS = pl.DataFrame({"user": USERS, "item": 1, "time": START})
OPTIONS = {"generated_at": "2026-03-02", "window": "1d", "k": 2}


def build_lists(hit_users, users=USERS):
    return build_recommendations({user: [1, 2] if user in hit_users else [2, 3] for user in users})


OLD, NEW = build_lists(range(50)), build_lists(range(100))
# It has a hit for each of its 80 users, and NEW for half of those.
PARTIAL_OLD = build_lists(USERS, range(60, 140))


def compare_pair(old=OLD, new=NEW, events=EVENTS, job=recoeval.compare, **options):
    return job(events=events, recs={"old": old, "new": new}, **OPTIONS | options)


def get_statuses(result, code):
    return {precondition.status for precondition in result.verdict.preconditions if precondition.code == code}


def test_preconditions_appear_in_json_text_and_page():
    result = compare_pair()
    entries = json.loads(result.to_json())["verdict"]["preconditions"]
    assert {tuple(entry) for entry in entries} == {("code", "model", "status", "message")}
    assert (result.verdict.model, get_statuses(result, "foresight")) == ("new", {"unverified"})
    assert get_statuses(result, "tie_order") == {"passed"}
    for text in (repr(result), result.report("page.html").read_text()):
        assert "Unverified: foresight (old, new)" in text
        assert "Preconditions passed:" in text


def test_accept_turns_failure_into_accepted():
    assert get_statuses(compare_pair(PARTIAL_OLD, min_lift=-0.01), "unequal_coverage") == {"failed"}
    result = compare_pair(PARTIAL_OLD, min_lift=-0.3, accept="unequal_coverage")
    assert (result.verdict.model, get_statuses(result, "unequal_coverage")) == ("new", {"accepted"})


@pytest.mark.parametrize(
    ("old_users", "old_hit_users", "status"),
    [
        (range(85, 105), range(85, 100), "passed"),
        (range(85, 105), range(88, 103), "failed"),
        (range(20, 105), range(23, 103), "passed"),
    ],
)
def test_few_comparable_hits_must_rule_out_a_loss(old_users, old_hit_users, status):
    """Both models hit equally many common users: the same ones, or the same but for three."""
    assert get_statuses(compare_pair(build_lists(old_hit_users, old_users)), "unequal_coverage") == {status}


def test_comparable_share_over_dates_is_not_diluted_by_their_distinct_users():
    """On each date the baseline lacks 20 of its 100 users, and both models hit 10 different ones of the others."""
    days = [START.date() + timedelta(days=offset) for offset in range(3)]
    events = pl.DataFrame({"user": range(300), "item": 1, "time": [day for day in days for _ in range(100)]})
    for first_user, day in zip(range(0, 300, 100), days, strict=True):
        users = range(first_user, first_user + 100)
        build_lists(users[:40], users[:80]).write_parquet(f"old-{day}.parquet")
        build_lists([*users[10:50], *users[80:]], users).write_parquet(f"new-{day}.parquet")
    result = compare_pair("old-{date}.parquet", "new-{date}.parquet", events, generated_at=days)
    assert get_statuses(result, "unequal_coverage") == {"passed"}


def test_negative_min_lift_widens_sensitivity_check():
    assert get_statuses(compare_pair(PARTIAL_OLD, min_lift=-0.6), "unequal_coverage") == {"passed"}


@pytest.mark.parametrize("options", [{}, {"primary": "mrr"}])
def test_verdict_does_not_depend_on_output_path(options):
    verdict = compare_pair(PARTIAL_OLD, min_lift=-0.01, **options).verdict
    stored = compare_pair(PARTIAL_OLD, job=recoeval.evaluate, out="run")
    in_memory = compare_pair(PARTIAL_OLD, job=recoeval.evaluate)
    assert stored.to_json() == in_memory.to_json()
    for result in ("run", in_memory):
        assert recoeval.compare(result, min_lift=-0.01, **options).verdict == verdict


def test_sensitivity_check_against_other_baseline_fails_in_stored_run():
    recs = {"first": OLD, "old": OLD.filter(pl.col("user") < 199), "new": NEW}
    stored = recoeval.evaluate(events=EVENTS, recs=recs, **OPTIONS)
    assert recoeval.compare(stored).verdict.model == "new"
    verdict = recoeval.compare(stored, baseline="old").verdict
    assert verdict.decision == "inconclusive"
    assert "Compare from the inputs" in verdict.reasons[0]


def test_sensitivity_checks_are_unverified_in_format_2():
    assert get_statuses(recoeval.compare(FIXTURES / "stored-v2/dates"), "tie_order") == {"unverified"}


@pytest.mark.parametrize(
    ("train", "status"),
    [
        (EVENTS.head(3), "failed"),
        (EVENTS.with_columns(time=START - timedelta(days=1)), "passed"),
        (EVENTS.with_columns(time=START + timedelta(hours=1)), "failed"),
        (EVENTS.drop("time"), "failed"),
        (EVENTS.drop("time").head(150), "unverified"),
        (EVENTS.drop("time").with_columns(item=7), "passed"),
    ],
)
def test_train_overlap_threshold_depends_on_timestamps(train, status):
    assert get_statuses(compare_pair(train=train), "train_overlap") == {status}


def test_propensity_column_is_a_doubt():
    assert get_statuses(compare_pair(events=EVENTS.with_columns(pscore=0.5)), "logging_bias") == {"failed"}


@pytest.mark.parametrize(
    ("events_path", "old_path", "new_path", "is_doubted"),
    [
        ("events", "old", "new-2026-03-09", True),
        ("events", "old", "2026-03-09/new", True),
        ("events", "old/2026-03-09/part", "new/2026-03-09/part", True),
        ("events", "old", "2026/03/09/new", True),
        ("events", "old", "model=new-2026-03-09/part", True),
        ("events", "outputs/2026-04-01/old", "outputs/2026-04-01/new", False),
        ("events-2026-03-09", "old", "new-2026-03-09", True),
        ("job-2026-03-09/events", "old", "job-2026-03-09/new", False),
        ("events-2026-03-09", "old-2026-03-09", "new-2026-03-09", False),
        ("events", "old", "seed=20270101/new", False),
        ("events", "old", "new_2026_03_09", True),
        ("events", "old", "new_20260309T0200", True),
        ("events", "old", "20260309/new", True),
        ("events", "old", "new_09.03.2026", True),
        ("events", "old", "new_3-15-2026", True),
        ("events", "old", "new_02-03-2026", False),
        ("events", "old", "new_10_20_2026_03_02", False),
        ("events", "old", "new_seed_20270101", False),
        ("events", "old", "new-a20260309f", False),
    ],
)
def test_dated_after_reads_dates_in_paths(events_path, old_path, new_path, is_doubted):
    tables = {events_path: EVENTS, old_path: OLD, new_path: NEW}
    events, old, new = (write_file(f"{path}.csv", table.write_csv()) for path, table in tables.items())
    assert ("failed" in get_statuses(compare_pair(old, new, events), "dated_after")) == is_doubted


@pytest.mark.parametrize(("day", "status"), [("2026-03-03", "failed"), ("2027-01-01", "unverified")])
def test_dated_after_uses_test_period_of_fold(day, status):
    train = EVENTS.with_columns(item=7, time=START - timedelta(days=1))
    new = write_file(f"new-{day}.csv", NEW.write_csv())
    assert status in get_statuses(compare_pair(new=new, train=train, generated_at=None, window=None), "dated_after")


def write_dated_inputs():
    days = [START.date() + timedelta(days=offset) for offset in range(3)]
    EVENTS.drop("time").join(pl.DataFrame({"time": days}), how="cross").write_csv("events.csv")
    for day in days:
        OLD.write_csv(f"old-{day}.csv")
        NEW.write_csv(f"new-{day}.csv")
        NEW.write_csv(f"next-{day}.csv")
    NEW.write_csv("new.csv")
    return days


def test_undated_candidate_beside_dated_baseline_is_doubted():
    result = compare_pair("old-{date}.csv", "new.csv", "events.csv", generated_at=write_dated_inputs())
    assert [(doubt.code, doubt.model) for doubt in result.verdict.doubts] == [("dated_after", "new")]


def test_undated_frame_is_doubted_against_other_stored_baseline():
    recs = {"new": NEW, "old": "old-{date}.csv"}
    stored = recoeval.evaluate(events="events.csv", recs=recs, **OPTIONS | {"generated_at": write_dated_inputs()})
    assert [doubt.code for doubt in recoeval.compare(stored, baseline="old").verdict.doubts] == ["dated_after"]


@pytest.mark.parametrize("has_templates", [True, False])
def test_store_treats_changed_path_template_as_other_model(has_templates):
    for day, name in zip(write_dated_inputs(), ["new", "next", "next"], strict=True):
        options = 'events = "events.csv"\ngenerated_at = "{date}"\nwindow = "1d"\nk = 2\nstore = "runs"\n'
        recoeval.run(
            write_file("job.toml", f'{options}[recs]\nold = "old-{{date}}.csv"\nnew = "{name}-{{date}}.csv"'), date=day
        )
        if not has_templates:
            manifest_path = Path(f"runs/date={day}/manifest.json")
            manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"model_templates": {}}))
    assert json.loads(recoeval.compare("runs").to_json())["dates"] == ["2026-03-03", "2026-03-04"]


@pytest.mark.parametrize(("floor", "decision"), [("recall@1=0.5", "promote"), ("recall@1=0.6", "hold")])
def test_floor_option_adds_its_metric_and_holds(floor, decision):
    assert compare_pair(metrics="f1", floor=floor).verdict.decision == decision


@pytest.mark.parametrize(("metrics", "label"), [("coverage,mrr@1,recall", "mrr@1"), ("mrr,f1", "f1@2")])
def test_first_requested_metric_decides_if_default_is_missing(metrics, label):
    assert label in compare_pair(metrics=metrics).verdict.reasons[0]
    assert label in recoeval.compare(compare_pair(metrics=metrics, job=recoeval.evaluate)).verdict.reasons[0]


@pytest.mark.parametrize(("items", "decision"), [([0, 1, 2, 3], "inconclusive"), ([2, 3], "promote")])
def test_baseline_with_constant_scores_is_doubted_if_its_lists_are_cut(items, decision):
    old = build_recommendations(dict.fromkeys(USERS, items)).select("user", "item", score=1.0)
    events = EVENTS.with_columns(item=pl.when(pl.col("user") < 190).then(1).otherwise(2))
    # In the opposite order of their ties, the long lists hit as often as the candidate.
    result = compare_pair(old, build_lists(USERS), events)
    assert result.verdict.decision == decision
    assert ("failed" in get_statuses(result, "tie_order")) == (decision == "inconclusive")
