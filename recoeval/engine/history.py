"""User histories and item popularity, from the events before a window or from the training table."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

import numpy as np
import polars as pl

from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.groups import (
    Pairs,
    build_distinct_pairs,
    compute_histogram_median,
    expand_ranges,
    find_run_starts,
    get_chunk_arrays,
)
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.queries import Queries
from recoeval.engine.shard import Shard
from recoeval.engine.windows import is_between

ITEM_STATISTICS = ("item_share", "item_surprise", "item_rank")
# The share of the items, by descending popularity, that forms the `head` segment.
_HEAD_SHARE = 0.2
# One above the int64 minimum, so that it can be negated.
_MIN_TIMESTAMP = np.iinfo(np.int64).min + 1


def _scan_history(shard: Shard, start: datetime | None, end: datetime | None) -> tuple[str, pl.LazyFrame]:
    """Return the key and rows of the history table: all of `train` if present, else the events in `[start, end)`."""
    if "train" in shard.frames:
        return "train", shard.frames["train"]
    return "events", shard.frames["events"].filter(is_between(start, end))


def find_inactive_users(shard: Shard, end: datetime | None, user_keys: Int64Array) -> tuple[BoolArray, int]:
    """Find which of `user_keys` have no event before `end`, or in the training table if there is one.

    Most users occur in the first batches. The later ones are looked up among the remaining users only, whose hash
    table soon fits the processor's cache.

    Returns:
        A flag for each of `user_keys`, and the number of events that were read.
    """
    table_key, events = _scan_history(shard, None, end)
    remaining_users = KeyEncoder(len(user_keys))
    remaining_users.add_keys(user_keys)
    is_active = np.zeros(len(remaining_users), np.bool_)
    event_count = 0
    for batch in events.select(shard.build_key_columns(table_key, ["user"])).collect_batches():
        event_count += batch.height
        user_indices = remaining_users.find_indices(shard.encode_role(table_key, batch, "user"))
        is_active[user_indices[user_indices >= 0]] = True
        if 2 * np.count_nonzero(is_active) > len(remaining_users):
            inactive_keys = remaining_users.keys[~is_active]
            remaining_users = KeyEncoder(len(inactive_keys))
            remaining_users.add_keys(inactive_keys)
            is_active = np.zeros(len(inactive_keys), np.bool_)
    # The last element is for the index -1 of a user who is not among the remaining ones.
    is_inactive = np.append(~is_active, False)
    return is_inactive[remaining_users.find_indices(user_keys)], event_count


def find_active_users(shard: Shard, start: datetime | None, end: datetime | None) -> KeyEncoder:
    """Return the keys of the users with an event in `[start, end)`, or in the training table if there is one."""

    def read_user_keys() -> KeyEncoder:
        table_key, events = _scan_history(shard, start, end)
        users = KeyEncoder()
        for batch in events.select(shard.build_key_columns(table_key, ["user"])).collect_batches():
            users.add_keys(shard.encode_role(table_key, batch, "user"))
        return users

    return shard.get_or_compute(("active_users", start, end), read_user_keys)


@dataclass(frozen=True)
class UserHistory:
    """The distinct (user, item) pairs in the history of one shard.

    Attributes:
        users: Maps a user key to its user index.
        event_counts: The number of events per user, shape `(user_count,)`.
        pairs: The item keys, grouped by user index.
        latest_timestamps: The time of each pair's last event, or its last row index if the table has no timestamps,
            shape `(pair_count,)`. Empty unless the history was read with a relevance rule.
    """

    users: KeyEncoder
    event_counts: Int64Array
    pairs: Pairs
    latest_timestamps: Int64Array

    @classmethod
    def from_shard(
        cls, shard: Shard, start: datetime | None, end: datetime | None, relevance: RelevanceRule | None = None
    ) -> UserHistory:
        """Read the events in `[start, end)`, or the training table if there is one. The shard caches the result.

        With `relevance`, only the events that are positive under that rule are read.
        """
        cache_key = ("history", start, end, relevance.predicate_key if relevance else None)
        return shard.get_or_compute(cache_key, partial(cls._read_events, shard, start, end, relevance))

    @classmethod
    def _read_events(
        cls, shard: Shard, start: datetime | None, end: datetime | None, relevance: RelevanceRule | None
    ) -> UserHistory:
        table_key, rows = _scan_history(shard, start, end)
        extra_columns = {}
        if relevance:
            rows = rows.filter(relevance.is_positive)
            if "time" in rows.collect_schema():
                extra_columns["time"] = pl.col("time").to_physical()
        events = shard.read_encoded(table_key, rows, ["user", "item"], extra_columns)

        users = KeyEncoder()
        user_indices = users.add_chunks(get_chunk_arrays(events["user"]), events.height)
        pairs, pair_indices = build_distinct_pairs(
            user_indices, get_chunk_arrays(events["item"]), len(users), numbered=relevance is not None
        )
        latest_timestamps = np.full(len(pairs.items) if relevance else 0, _MIN_TIMESTAMP)
        if relevance:
            timestamps = events["time"].fill_null(0).to_numpy() if "time" in events else np.arange(events.height)
            np.maximum.at(latest_timestamps, pair_indices, timestamps)
        return cls(users, np.bincount(user_indices, minlength=len(users)), pairs, latest_timestamps)

    def find_pairs(self, user_keys: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return two parallel arrays with one entry per pair of these users: index into `user_keys`, and pair index."""
        user_indices = self.users.find_indices(user_keys)
        starts = self.pairs.starts[user_indices]
        ends = np.where(user_indices < 0, starts, self.pairs.starts[user_indices + 1])
        return expand_ranges(starts, ends)

    def build_lists(self, queries: Queries) -> tuple[Int64Array, Int64Array, Int64Array | slice]:
        """Present each query's user history as a recommendation list.

        Returns:
            The query key of each list, shape `(list_count,)`; the list offsets, shape `(list_count + 1,)`; and an
            indexer that selects the lists' concatenated entries from any per-pair array.
        """
        if tuple(queries.key_roles) == ("user",):
            return self.users.keys, self.pairs.starts, slice(None)
        query_indices, pair_indices = self.find_pairs(queries.user_keys)
        starts = find_run_starts(query_indices)
        return queries.encoder.keys[query_indices[starts[:-1]]], starts, pair_indices

    def get_event_counts(self, user_keys: Int64Array) -> Int64Array:
        """Return the number of events of each of `user_keys`, which is 0 for a user without history."""
        # An unknown user has index -1, which selects the appended 0.
        return np.append(self.event_counts, 0)[self.users.find_indices(user_keys)]

    def count_users_per_item(self, shard: Shard) -> pl.DataFrame:
        """Return the number of `users` of each `item`. Shards have disjoint users, so the counts can be summed."""
        items = KeyEncoder()
        user_counts = np.bincount(items.add_keys(self.pairs.items))
        return pl.DataFrame({"item": shard.id_encoders["item"].decode_keys(items.keys), "users": user_counts})

    def count_users_by_activity(self) -> pl.DataFrame:
        """Return the histogram of events per user: the number of `users` for each number of `events`."""
        event_counts, user_counts = np.unique(self.event_counts, return_counts=True)
        return pl.DataFrame({"events": event_counts, "users": user_counts})


def sort_by_popularity(items: pl.DataFrame) -> pl.DataFrame:
    """Sort by descending `users`. Ties are ordered by descending `item`, compared as text."""
    return items.sort("users", pl.col("item").cast(pl.String), descending=True)


@dataclass(frozen=True)
class HistoryCounts:
    """The history before one window, summed over all shards.

    Attributes:
        item_popularity: The number of `users` of each `item`.
        activity_histogram: The number of `users` for each number of `events`.
    """

    item_popularity: pl.DataFrame
    activity_histogram: pl.DataFrame

    @cached_property
    def _ranked_items(self) -> pl.DataFrame:
        return sort_by_popularity(self.item_popularity).with_row_index("item_rank", 1)

    @property
    def median_event_count(self) -> int:
        """The lower median of the number of events per user, or 0 without users."""
        return compute_histogram_median(self.activity_histogram, "events", "users")

    def assign_popularity_segments(self) -> pl.DataFrame:
        """Return each `item` with its `segment`: `head` for the most popular fifth, ties included, else `tail`."""
        head_size = int(np.ceil(self.item_popularity.height * _HEAD_SHARE))
        min_head_user_count = self.item_popularity["users"].top_k(head_size).min() or 0
        segment = pl.when(pl.col("users") >= min_head_user_count).then(pl.lit("head")).otherwise(pl.lit("tail"))
        return self.item_popularity.select("item", segment=segment)

    def compute_item_statistics(self, item_ids: pl.Series) -> pl.DataFrame:
        """Return the `ITEM_STATISTICS` columns, with one row per entry of `item_ids`."""
        total_user_count = int(self.activity_histogram["users"].sum())
        user_count = pl.col("users")
        items = item_ids.to_frame().join(self._ranked_items, on="item", how="left", maintain_order="left")
        # An item without history gets the self-information that it would have if one additional user had it.
        return items.select(
            item_share=(user_count / total_user_count).fill_null(0.0),
            item_surprise=(total_user_count / user_count).fill_null(total_user_count + 1.0).log(2),
            item_rank=pl.col("item_rank").cast(pl.Float64).fill_null(float("inf")),
        )
