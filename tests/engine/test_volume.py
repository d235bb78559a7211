"""Readiness and outliers. The shop job's window is 2 to 8 March, which are days 29 to 35 of `build_events`."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from support import get_diagnostic_counts, run_shop_job, write_file

import recoeval

FIRST_DAY = datetime(2026, 2, 1)


def build_events(daily_counts, **constant_columns):
    """Return `daily_counts[index]` events, of distinct users, on the day `index` days after 1 February."""
    rows = [
        (f"u{user}", 11, FIRST_DAY + timedelta(days=day_index, hours=1))
        for day_index, event_count in enumerate(daily_counts)
        for user in range(event_count)
    ]
    events = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    return events.with_columns(**{name: pl.lit(value) for name, value in constant_columns.items()})


def build_views_and_purchases(purchase_counts):
    views = build_events([2000] * len(purchase_counts), event_type="view")
    return pl.concat([views, build_events(purchase_counts, event_type="buy")])


def get_evaluated_count(result):
    return result.population["evaluated"][0]


@pytest.mark.parametrize(
    ("daily_counts", "cause"),
    [
        ([120] * 35, "newest event is on 2026-03-07"),
        ([120] * 35 + [59], "ends on 2026-03-08 with 59"),
        ([120] * 32 + [0] + [120] * 4, "no events on 2026-03-05"),
        ([0] * 29 + [120, 120, 0, 120, 120, 120, 120], "no events on 2026-03-04"),
        ([120] * 35 + [0] * 30 + [2], "newest event is on 2026-03-07"),
    ],
)
def test_incomplete_window_is_not_ready(daily_counts, cause):
    with pytest.raises(recoeval.NotReadyError, match=cause):
        run_shop_job(build_events(daily_counts))
    assert get_evaluated_count(run_shop_job(build_events(daily_counts), allow_partial=True)) == 120


@pytest.mark.parametrize(
    "daily_counts", [[120] * 35 + [60], [120, 120, 0, 120, 120, 120, 120] * 6, [0] * 31 + [120] * 5, [99] * 35 + [1]]
)
def test_complete_window_is_ready(daily_counts):
    assert get_evaluated_count(run_shop_job(build_events(daily_counts))) == max(daily_counts)


@pytest.mark.parametrize(
    ("window_counts", "options", "cause"),
    [
        ([300, 0, 0, 0, 0, 300, 300], {}, "no events on 2026-03-03, where 300 are expected, and too few on 3 more"),
        ([300, 300, 29, 300, 300, 300, 300], {}, "29 events on 2026-03-04"),
        ([5] * 7, {}, "ends on 2026-03-08 with 5"),
        ([300] * 6 + [20, 1], {}, "20 events on 2026-03-08"),
        ([20], {"window": "1d"}, "ends on 2026-03-02 with 20"),
        ([20], {"window": "6h"}, "ends on 2026-03-02 with 20"),
        ([300, 0, 300], {"window": "all"}, "no events on 2026-03-03"),
    ],
)
def test_expected_count_comes_from_the_weeks_before_the_window(window_counts, options, cause):
    with pytest.raises(recoeval.NotReadyError, match=cause):
        run_shop_job(build_events([300] * 29 + window_counts), **options)


def test_expected_count_is_per_weekday():
    assert get_evaluated_count(run_shop_job(build_events(([150] + [2000] * 6) * 5 + [150]))) == 2000


def test_empty_weekday_is_recognized_across_partitions():
    events = build_events(([120, 120, 120, 0, 120, 120, 120] * 6)[:36])
    for (day,), rows in events.group_by(pl.col("time").dt.date()):
        write_file(f"events/dt={day}/part-0.csv", rows.write_csv())
    assert get_evaluated_count(run_shop_job("events")) == 120


def test_outage_is_a_diagnostic_once_it_ended_over_seven_days_ago():
    until_outage = [120] * 31 + [0]
    with pytest.raises(recoeval.NotReadyError, match="no events on 2026-03-04"):
        run_shop_job(build_events(until_outage + [120] * 7))
    assert get_diagnostic_counts(run_shop_job(build_events(until_outage + [120] * 8)))["empty_days"] == 1


def test_outage_ends_when_events_resume_after_the_window():
    with pytest.raises(recoeval.NotReadyError, match="no events on 2026-03-07"):
        run_shop_job(build_events([120] * 34 + [0] * 20 + [120] * 3))


@pytest.mark.parametrize(
    ("window_counts", "closed"),
    [
        ([120, 120, 0, 120, 120, 120, 120], "2026-03-04"),
        ([120, 120, 3, 120, 120, 120, 120], "2026-03-04T00:00"),
        ([120] * 5, "2026-03-07,2026-03-08"),
        ([120] * 6 + [20], "2026-03-08"),
    ],
)
def test_closed_days_may_be_empty(window_counts, closed):
    events = build_events([120] * 29 + window_counts)
    with pytest.raises(recoeval.NotReadyError):
        run_shop_job(events)
    assert "empty_days" not in get_diagnostic_counts(run_shop_job(events, closed=closed))


@pytest.mark.parametrize(
    ("window_counts", "cause"),
    [
        ([120] * 5, "newest event is on 2026-03-06, before 2026-03-07"),
        ([120] * 5 + [30], "ends on 2026-03-07 with 30"),
        ([120, 0, 120, 120, 120, 120], "no events on 2026-03-03"),
    ],
)
def test_closed_day_does_not_excuse_other_days(window_counts, cause):
    with pytest.raises(recoeval.NotReadyError, match=cause):
        run_shop_job(build_events([120] * 29 + window_counts), closed="2026-03-08")


def test_closed_days_do_not_lower_the_expected_count():
    # Both earlier Wednesdays are closed, and the one in the window is missing.
    events = build_events([0] * 15 + [120, 120, 0, 120, 120, 120, 120] * 3)
    with pytest.raises(recoeval.NotReadyError, match="no events on 2026-03-04"):
        run_shop_job(events, closed="2026-02-18,2026-02-25")


@pytest.mark.parametrize(
    ("purchase_counts", "cause"),
    [
        ([150] * 30 + [0] * 6, "no positive events on 2026-03-03"),
        ([150] * 30 + [0] * 30, "no positive events on 2026-03-03"),
        ([150] * 35 + [40, 0], "ends on 2026-03-08 with 40 positive events"),
        ([30] * 31 + [0] * 5, "no positive events after 2026-03-03, where 150 are expected"),
    ],
)
def test_missing_positives_are_not_ready(purchase_counts, cause):
    events = build_views_and_purchases(purchase_counts)
    with pytest.raises(recoeval.NotReadyError, match=cause):
        run_shop_job(events, positive="buy")
    assert get_evaluated_count(run_shop_job(events)) == 2000


@pytest.mark.parametrize(
    ("column", "values", "options"), [("clicked", (1, 0), {}), ("rating", (5, 2), {"min_rating": 4})]
)
def test_positives_for_readiness_follow_the_value_thresholds(column, values, options):
    positives = build_events([150] * 33, **{column: values[0]})
    events = pl.concat([positives, build_events([300] * 36, **{column: values[1]})])
    with pytest.raises(recoeval.NotReadyError, match="no positive events on 2026-03-06"):
        run_shop_job(events, shards=2, **options)


def test_rare_positives_may_be_absent_on_the_last_days():
    assert get_evaluated_count(run_shop_job(build_views_and_purchases([3] * 32 + [0] * 4), positive="buy")) == 3


def test_old_outage_of_positives_is_a_diagnostic():
    result = run_shop_job(build_views_and_purchases([150] * 31 + [0, 0] + [150] * 10), positive="buy")
    assert get_diagnostic_counts(result)["empty_days"] == 2
    assert result.windows["days_with_data"][0] == 5


def test_partial_window_is_stated_in_every_heading():
    recs = {"a": {"u1": [11, 12]}, "b": {"u2": [11, 12], "u1": [12]}}
    result = run_shop_job(build_events([300] * 29 + [300, 3, 300, 300]), recs, recoeval.compare, allow_partial=True)
    assert repr(result).count("(3 of 7 days have data)") == 2
    assert result.report("page.html").read_text(encoding="utf-8").count("(3 of 7 days have data)") == 2


def test_outliers_and_anonymous_events_do_not_move_the_window():
    extra_rows = [("u1", 11, datetime(2037, 1, 1)), (None, 11, datetime(2026, 3, 4))]
    extra_events = pl.DataFrame(extra_rows, ["user", "item", "time"], orient="row")
    result = run_shop_job(pl.concat([build_events([100] * 28), extra_events]), generated_at=None)
    assert result.windows["end"][0].startswith("2026-03-01")
    assert get_diagnostic_counts(result).items() >= {"stray_events": 1, "anonymous_events": 1}.items()


def test_placeholder_date_is_an_outlier():
    placeholder = pl.DataFrame({"user": ["u1"], "item": [11], "time": [datetime(9999, 12, 31)]})
    result = run_shop_job(pl.concat([build_events([100] * 28), placeholder]), generated_at=None)
    assert get_diagnostic_counts(result)["stray_events"] == 1


@pytest.mark.parametrize(
    ("tail_counts", "expected_end"),
    [([0] * 5 + [1], "2026-03-01"), ([0, 2, 0, 0, 9], "2026-03-01"), ([3], "2026-03-02")],
)
def test_sparse_tail_after_an_empty_day_does_not_move_the_window(tail_counts, expected_end):
    result = run_shop_job(build_events([100] * 28 + tail_counts), generated_at=None)
    assert result.windows["end"][0].startswith(expected_end)


def test_events_in_many_small_files_are_counted_by_day(tmp_path):
    for hour in range(48):
        rows = pl.DataFrame({"user": [1, 2], "item": 1, "timestamp": datetime(2026, 3, 2) + timedelta(hours=hour)})
        rows.write_parquet(tmp_path / f"{hour:02}.parquet")
    result = recoeval.evaluate(events=tmp_path, recs={1: [1]}, generated_at="2026-03-02", window="2d")
    assert result.volume["events"].to_list() == [48, 48]
