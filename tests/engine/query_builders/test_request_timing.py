from datetime import timedelta

import polars as pl
import pytest
from support import START, get_diagnostic_counts

import recoeval

NINE = START + timedelta(hours=9)


def build_events(*rows):
    """Return events from (request id, item, minutes after nine o'clock), all of user 1."""
    records = [(request, 1, item, NINE + timedelta(minutes=minute)) for request, item, minute in rows]
    return pl.DataFrame(records, ["request_id", "user", "item", "time"], orient="row")


def build_lists(*rows):
    return build_events(*rows).with_columns(pl.col("item").str.split(""))


@pytest.mark.parametrize(("minute", "expected_mrr", "early_count"), [(-60, 1 / 2, 1), (-1, 1, 0)])
def test_event_before_its_request_is_no_positive(minute, expected_mrr, early_count):
    result = recoeval.evaluate(events=build_events((7, "a", minute), (7, "b", 5)), recs=build_lists((7, "ab", 0)))
    assert result.value("mrr") == expected_mrr
    assert get_diagnostic_counts(result).get("before_request", 0) == early_count


def test_request_starts_at_its_earliest_row_even_if_no_event_follows_that():
    events = build_events((0, "a", 50), (0, "b", 105), (0, "z", 800)).drop("request_id")
    lists = build_events((7, "x", 0), (7, "a", 40), (8, "b", 100), (9, "b", 200))
    result = recoeval.evaluate(events=events, recs=lists, horizon="30m")
    assert result.population.select("evaluated", "no_positives").row(0) == (1, 2)
    assert result.value("mrr") == 1


@pytest.mark.parametrize("options", [{}, {"horizon": "30m"}])
def test_requests_without_events_are_counted_only_inside_the_window(options):
    events = build_events((7, "a", 5), (0, "z", 2000))
    lists = build_lists((6, "ab", -1000), (7, "ab", 0), (8, "ab", 60), (9, "ab", 1500))
    events = events.drop("request_id") if options else events
    result = recoeval.evaluate(events=events, recs=lists, generated_at=START, window="1d", **options)
    assert result.population.select("evaluated", "no_positives").row(0) == (1, 1)


def test_list_without_timestamps_is_counted_by_those_of_another_model():
    lists = build_lists((6, "ab", -1000), (7, "ab", 0), (8, "ab", 60), (9, "ab", 70))
    recs = {"timed": lists.head(3), "untimed": lists.drop("time")}
    result = recoeval.evaluate(
        events=build_events((7, "a", 5), (0, "z", 2000)), recs=recs, generated_at=START, window="1d"
    )
    assert result.population["no_positives"].to_list() == [1, 1]


def test_history_of_events_without_timestamps_is_an_error():
    events = build_events((7, "a", 5)).drop("time")
    with pytest.raises(recoeval.UsageError, match="events have no timestamps"):
        recoeval.evaluate(events=events, recs=build_lists((7, "ab", 0)), generated_at=START, by="popularity")


def test_event_with_only_a_date_counts_on_day_of_its_request():
    events = build_events((7, "a", -24 * 60), (7, "b", 0)).with_columns(pl.col("time").dt.date())
    assert recoeval.evaluate(events=events, recs=build_lists((7, "ab", 0))).value("mrr") == 1 / 2


def test_lists_stamped_after_all_events_name_time_column():
    with pytest.raises(recoeval.DataError, match=r"recs\.time=none"):
        recoeval.evaluate(events=build_events((7, "a", 0)), recs=build_lists((7, "ab", 600)))


@pytest.mark.parametrize("by", [(), "popularity"])
def test_each_list_is_scored_from_its_own_timestamp(by):
    events = build_events((0, "a", -1000), (0, "a", 2), (0, "b", 20), (0, "c", 35), (0, "d", 102), (0, "z", 800))
    recs = {
        "live": build_lists((1, "ab", 0), (2, "dx", 100)),
        "late": build_lists((1, "ac", 10), (2, "dx", 110)),
    }
    options = {"horizon": "30m", "generated_at": START, "by": by, "average": "requests"}
    result = recoeval.compare(events=events.drop("request_id"), recs=recs, **options)
    # For the late model, request 1 has the positives b and c, and request 2 has none.
    assert (result.value("recall", model="live"), result.value("recall", model="late")) == (1, 1 / 2)
    assert result.population["evaluated"].to_list() == [2, 1]
    assert recoeval.compare(result).comparison.filter(metric="recall")["diff"].item() == -1 / 2


def test_seen_items_include_earlier_events_of_session():
    events = build_events(*((0, item, minute) for minute, item in enumerate("abcd"))).drop("request_id")
    recs = build_lists(*((0, "abc", minute + 0.5) for minute in range(3))).drop("request_id")
    assert recoeval.evaluate(events=events, recs=recs, horizon="next", seen="drop").value("mrr") == 2 / 3


def test_outcome_with_timestamp_of_its_request_is_not_seen():
    events = build_events((1, "a", 0), (2, "a", 10), (2, "b", 10))
    recs = build_lists((1, "xa", 0), (2, "ab", 10))
    # Request 1 has its hit at position 2. In request 2, a is seen, which leaves b at position 1.
    assert recoeval.evaluate(events=events, recs=recs, seen="drop").value("mrr") == (1 / 2 + 1) / 2


def test_seen_items_of_a_bot_are_refused(monkeypatch):
    monkeypatch.setattr("recoeval.limits.MAX_SEEN_PAIRS", 1_000)
    events = build_events(*((0, str(minute), minute) for minute in range(300))).drop("request_id")
    with pytest.raises(recoeval.DataError, match="User 1 has the most"):
        recoeval.evaluate(
            events=events,
            recs=build_lists((0, "12", 0), (0, "12", 9), (0, "12", 99), (0, "12", 199)).drop("request_id"),
            horizon="next",
            seen="drop",
        )


def test_positions_of_model_without_hits():
    events = build_events((1, "a", 1), (2, "b", 1))
    recs = {"hits": build_lists((1, "a", 0), (2, "b", 0)), "misses": build_lists((1, "b", 0), (2, "a", 0))}
    positions = recoeval.evaluate(events=events, recs=recs).positions
    assert positions.select("model", "shown", "hits").rows() == [("hits", 2, 2), ("misses", 2, 0)]


def test_baseline_with_late_timestamps_does_not_promote_worse_candidate():
    users = pl.DataFrame({"request_id": range(200), "user": range(200)}).with_columns(time=pl.lit(NINE))
    early_clicks = users.with_columns(item=pl.lit("a"), time=NINE + timedelta(minutes=5))
    late_clicks = users.head(20).with_columns(item=pl.lit("b"), time=NINE + timedelta(minutes=90))
    recs = {
        "old": users.with_columns(item=pl.lit(["a", "x"]), time=NINE + timedelta(hours=1)),
        "new": users.with_columns(
            item=pl.when(pl.col("user") % 2 == 0).then(pl.lit(["a", "y"])).otherwise(pl.lit(["x", "y"]))
        ),
    }
    options = {"events": pl.concat([early_clicks, late_clicks]), "recs": recs, "generated_at": START}
    result = recoeval.compare(**options, population="listed")
    assert [doubt.code for doubt in result.verdict.doubts] == ["unequal_coverage"]
    assert get_diagnostic_counts(result)["before_request"] == 200
    assert result.population["evaluated"].to_list() == [200, 200]
