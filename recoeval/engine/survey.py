"""Per-shard queries that precede planning. Each function reads one shard, and its results merge across shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from recoeval.config.ranking import GroundTruthSettings
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.gains import IS_RETURN, RelevanceRule, build_value_conditions
from recoeval.engine.groups import Pairs
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.scan.batches import EMPTY_INT64
from recoeval.engine.scan.scanner import Scanner
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.threads import map_in_threads
from recoeval.engine.volume import QUARTER_MICROS
from recoeval.engine.windows import Window

HAS_USER_AND_ITEM = pl.col("user").is_not_null() & pl.col("item").is_not_null()
_QUARTER_INDEX = pl.col("time").to_physical() // QUARTER_MICROS
_ROW_COUNT = pl.len().cast(pl.Int64)
# The number of leading rows in which `find_max_list_length` looks for a long list before it scans a table.
_LENGTH_SAMPLE_ROWS = 10_000


def is_missing(name: str) -> pl.Expr:
    """Return the predicate for a null or NaN value in the numeric column `name`."""
    return pl.col(name).cast(pl.Float64).is_nan().fill_null(True)


@dataclass(frozen=True)
class EventSurvey:
    """Counts of the events of one table. Except for `anonymous_count`, only events with a user and an item count.

    Attributes:
        histogram: For each `quarter` (null for a missing timestamp, and 0 without a time column) and `type`, the
            number of `events`, and of `qualifying_events`, which meet the conditions of `build_value_conditions`.
        anonymous_count: The events without a user or an item, except entirely blank rows.
        return_count: The events with a negative quantity.
        missing_rating_count: The events without a rating. Counted only with `min_rating`.
        infinite_rating_count: The events with an infinite rating. Counted only with `min_rating`.
        missing_relevance_count: The events without a relevance.
        infinite_relevance_count: The events with an infinite relevance.
    """

    histogram: pl.DataFrame
    anonymous_count: int
    return_count: int
    missing_rating_count: int
    infinite_rating_count: int
    missing_relevance_count: int
    infinite_relevance_count: int

    @classmethod
    def merge_shards(cls, surveys: Sequence[EventSurvey]) -> EventSurvey:
        """Sum the surveys of all shards."""
        if len(surveys) == 1:
            return surveys[0]
        return cls(
            histogram=_sum_histograms([survey.histogram for survey in surveys]),
            anonymous_count=sum(survey.anonymous_count for survey in surveys),
            return_count=sum(survey.return_count for survey in surveys),
            missing_rating_count=sum(survey.missing_rating_count for survey in surveys),
            infinite_rating_count=sum(survey.infinite_rating_count for survey in surveys),
            missing_relevance_count=sum(survey.missing_relevance_count for survey in surveys),
            infinite_relevance_count=sum(survey.infinite_relevance_count for survey in surveys),
        )

    @property
    def event_types(self) -> list[str]:
        """The distinct non-blank raw values of the `type` column."""
        return [event_type for event_type in self.histogram["type"].unique() if event_type and event_type.strip()]

    @property
    def missing_type_count(self) -> int:
        """The number of events whose type is null or blank."""
        has_type = pl.col("type").is_in(self.event_types).fill_null(False)
        return int(self.histogram.filter(~has_type)["events"].sum())

    @property
    def missing_timestamp_count(self) -> int:
        """The number of events whose timestamp is null."""
        return int(self.histogram.filter(pl.col("quarter").is_null())["events"].sum())

    def count_by_quarter(self) -> pl.DataFrame:
        """Return the number of `events` in each `quarter`."""
        return sum_counts([self.histogram.select("quarter", "events")], "events")

    def count_positives_by_quarter(self, relevance: RelevanceRule) -> pl.DataFrame | None:
        """Return the number of positive `events` in each `quarter`, or None if every event is positive."""
        positives = self.histogram.select("quarter", "type", events="qualifying_events").filter(pl.col("events") > 0)
        if relevance.event_types is not None:
            positives = positives.filter(pl.col("type").is_in(relevance.event_types))
        if positives["events"].sum() == self.histogram["events"].sum():
            return None
        return sum_counts([positives.drop("type")], "events")


def _sum_histograms(histograms: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(histograms, how="vertical_relaxed").group_by("quarter", "type").sum()


def survey_events(table_key: str, options: GroundTruthSettings, shard: Shard) -> EventSurvey:
    """Count the events of the table `table_key` in one aggregation. The shard caches the result."""
    cache_key = ("survey", table_key, options.min_rating, options.min_relevance)
    return shard.get_or_compute(cache_key, partial(_compute_survey, table_key, options, shard))


def _build_flags(roles: Sequence[str], options: GroundTruthSettings) -> dict[str, pl.Expr]:
    """Return the predicates whose rows a survey counts in a table that has `roles`, by the name of the count."""
    flags = {}
    if conditions := build_value_conditions(options, roles):
        flags["qualifying_events"] = pl.all_horizontal(conditions)
    if "quantity" in roles:
        flags["returns"] = IS_RETURN
    if "rating" in roles and options.min_rating is not None:
        flags["missing_ratings"] = is_missing("rating")
        flags["infinite_ratings"] = pl.col("rating").cast(pl.Float64).is_infinite()
    if "relevance" in roles:
        flags["missing_relevances"] = is_missing("relevance")
        flags["infinite_relevances"] = pl.col("relevance").cast(pl.Float64).is_infinite()
    return flags


def _count_rows(rows: pl.LazyFrame, flags: Mapping[str, pl.Expr]) -> pl.DataFrame:
    """Return the number of `events` and of each of `flags`, by `quarter` and `type` as in `EventSurvey.histogram`."""
    schema = rows.collect_schema()
    keys = {"quarter": _QUARTER_INDEX} if "time" in schema else {}
    keys |= {"type": pl.col("type")} if "type" in schema else {}
    counts = {"events": _ROW_COUNT} | {name: pl.col(name).sum().cast(pl.Int64) for name in flags}
    if not keys:
        totals = rows.with_columns(**flags).select(**counts)
    elif list(keys) == ["quarter"] and not flags:
        totals = _count_quarters(rows)
    else:
        totals = rows.with_columns(**keys, **flags).group_by(*keys).agg(**counts)
    constants = {"quarter": pl.lit(0, pl.Int64), "type": pl.lit(None, pl.String)}
    return totals.collect().select(**constants | {name: pl.col(name) for name in (*keys, *counts)})


def _count_quarters(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Count the `events` in each `quarter`. Most logs are ordered by time, so their runs are counted, not hashed."""
    runs = rows.select(quarter=_QUARTER_INDEX).map_batches(
        _encode_runs,
        schema={"len": pl.get_index_type(), "value": pl.Int64},
        streamable=True,
        predicate_pushdown=False,
        projection_pushdown=False,
    )
    return runs.group_by(quarter="value").agg(events=pl.col("len").cast(pl.Int64).sum())


def _encode_runs(batch: pl.DataFrame) -> pl.DataFrame:
    """Run-length encode a one-column batch. The expression `rle` panics in Polars 2.2 on a batch of several chunks."""
    return batch.to_series().rechunk().rle().struct.unnest()


def _compute_survey(table_key: str, options: GroundTruthSettings, shard: Shard) -> EventSurvey:
    rows = shard.frames[table_key]
    schema = rows.collect_schema()
    flags = _build_flags(schema.names(), options)

    # Count all events, then subtract the anonymous ones. File statistics usually answer the second query, so the id
    # columns need not be decoded.
    total_counts = _count_rows(rows, flags)
    may_lack_id = pl.any_horizontal(
        shard.id_rules.may_be_missing(table_key, role, schema[role]) for role in ("user", "item")
    )
    anonymous_rows = shard.id_rules.canonicalize_frame(table_key, rows.filter(may_lack_id)).filter(~HAS_USER_AND_ITEM)
    is_blank = pl.all_horizontal(pl.col(role).is_null() for role in ("user", "item", "time") if role in schema)
    anonymous_counts = _count_rows(anonymous_rows, flags | {"non_blank_rows": ~is_blank})
    negated_counts = anonymous_counts.drop("non_blank_rows").with_columns(-pl.exclude("quarter", "type"))
    counts = _sum_histograms([total_counts, negated_counts]).filter(pl.col("events") > 0)

    def count_flagged(name: str) -> int:
        return int(counts[name].sum()) if name in flags else 0

    qualifying_events = "qualifying_events" if "qualifying_events" in flags else "events"
    return EventSurvey(
        histogram=counts.select("quarter", "type", "events", qualifying_events=qualifying_events),
        anonymous_count=int(anonymous_counts["non_blank_rows"].sum()),
        return_count=count_flagged("returns"),
        missing_rating_count=count_flagged("missing_ratings"),
        infinite_rating_count=count_flagged("infinite_ratings"),
        missing_relevance_count=count_flagged("missing_relevances"),
        infinite_relevance_count=count_flagged("infinite_relevances"),
    )


@dataclass(frozen=True)
class PositiveRange:
    """The range of the gains and ratings in the deciding window.

    Attributes:
        event_count: The number of positive events.
        gains_differ: Whether the positives have more than one gain value.
        ratings: The minimum and maximum rating of the positives.
        lowest_rating: The minimum rating of all events, positive or not.
    """

    event_count: int = 0
    gains_differ: bool = False
    ratings: tuple[float, float] | None = None
    lowest_rating: float | None = None

    @classmethod
    def from_ranges(cls, ranges: pl.DataFrame) -> PositiveRange:
        """Merge the concatenated results of `compute_value_ranges` on all shards."""
        positives = ranges.filter("is_positive")
        min_rating = cast(float | None, positives["min_rating"].min())
        max_rating = cast(float, positives["max_rating"].max())
        return cls(
            event_count=int(positives["events"].sum()),
            gains_differ=positives["min_gain"].min() != positives["max_gain"].max(),
            ratings=None if min_rating is None else (min_rating, max_rating),
            lowest_rating=cast(float | None, ranges["min_rating"].min()),
        )


def scan_window_events(window: Window, shard: Shard) -> pl.LazyFrame:
    """Return the events in `window` that have a user and an item. Without a time column, the window selects all."""
    events = shard.scan_canonical("events").filter(HAS_USER_AND_ITEM)
    return events.filter(window.is_inside) if "time" in events.collect_schema() else events


def compute_value_ranges(window: Window, relevance: RelevanceRule, with_ratings: bool, shard: Shard) -> pl.DataFrame:
    """Return the number of `events` in `window` and their minimum and maximum gain and rating, by `is_positive`."""
    events = scan_window_events(window, shard).with_columns(
        is_positive=relevance.is_positive.fill_null(False),
        gain=1.0 if relevance.gain is None else relevance.gain,
        rating=pl.col("rating").cast(pl.Float64).fill_nan(None) if with_ratings else pl.lit(None, pl.Float64),
    )
    values = pl.col("gain", "rating")
    bounds = [values.min().name.prefix("min_"), values.max().name.prefix("max_")]
    return events.group_by("is_positive").agg(*bounds, events=_ROW_COUNT).collect()


def count_values(table_key: str, column: str, shard: Shard) -> pl.DataFrame:
    """Return the number of `rows` with each `value` of `column`, ignoring rows in which every id is null."""
    has_id = pl.any_horizontal(pl.selectors.by_name("user", "item", "request", require_all=False).is_not_null())
    return shard.frames[table_key].filter(has_id).group_by(value=pl.col(column)).len("rows").collect()


def count_rows_by_quarter(table_key: str, shard: Shard) -> pl.DataFrame:
    """Return the number of rows with a timestamp in each `quarter`, in a column named `events`."""
    return _count_quarters(shard.frames[table_key]).drop_nulls().collect()


def has_time_within_quarter(table_key: str, shard: Shard) -> bool:
    """Return whether some timestamp of a table is not the exact start of a quarter of an hour."""
    rows = shard.frames[table_key].select("time").filter(pl.col("time").to_physical() % QUARTER_MICROS != 0)
    return not rows.head(1).collect().is_empty()


def find_latest_timestamp(last_quarter: int, shard: Shard) -> int | None:
    """Return the newest event time up to the end of `last_quarter` in epoch microseconds, or None if there is none."""
    timestamp = pl.col("time").to_physical()
    events = shard.frames["events"].filter(timestamp < (last_quarter + 1) * QUARTER_MICROS)
    return cast(int | None, events.select(timestamp.max()).collect().item())


def find_distinct_items(model: ModelTable, shard: Shard) -> pl.DataFrame:
    """Return the distinct canonical ids in the `item` column of `model`."""
    items = KeyEncoder()

    def add_batch(batch: pl.DataFrame) -> None:
        items.add_mostly_known(shard.encode_role(model.table_key, batch, "item"))

    rows = shard.scan_raw(model).select(shard.build_key_columns(model.table_key, ["item"]))
    map_in_threads(add_batch, rows.collect_batches())
    return shard.decode_item_keys(items)


def find_max_list_length(
    models: Sequence[ModelTable], key_roles: Sequence[str], sufficient_length: int, shard: Shard
) -> int:
    """Return the length of the longest list, or `sufficient_length` if a table's first rows have a list that long."""
    for model in models:
        sample = shard.scan_canonical(model).select(*key_roles, "item").head(_LENGTH_SAMPLE_ROWS)
        list_lengths = sample.drop_nulls().unique().group_by(key_roles).len().collect()["len"]
        if (list_lengths >= sufficient_length).any():
            return sufficient_length
    no_pairs = Pairs(np.zeros(1, np.int64), EMPTY_INT64)
    scanner = Scanner(shard, KeyEncoder(), no_pairs, EMPTY_INT64)
    return max(scanner.match_table(model, key_roles).max_list_length for model in models)
