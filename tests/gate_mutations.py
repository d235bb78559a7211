"""A simulated comparison, the faults that favour its candidate, and variations that change nothing."""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
from support import START

import recoeval

USER_COUNT, KNOWN_USER_COUNT, K = 2_000, 1_600, 10
# Positives have the ids from 900 on, which precede the other items in a tie.
FIRST_POSITIVE, POSITIVE_COUNT = 900, 50
# Two of the items with which the candidate fills its lists.
IGNORED_ITEMS = [205, 206]
USER, ITEM, RANK = pl.col("user"), pl.col("item"), pl.col("rank")


@dataclass(frozen=True)
class Comparison:
    events: pl.DataFrame
    old: pl.DataFrame
    new: pl.DataFrame
    options: dict = field(default_factory=dict)
    new_path: str | None = None

    def add_options(self, **options):
        return replace(self, options=self.options | options)

    def get_decision(self):
        if self.new_path:
            self.new.write_parquet(self.new_path)
        options = {"generated_at": START, "window": "1d", "k": K, "metrics": "recall", "per_user": False}
        try:
            recs = {"old": self.old, "new": self.new_path or self.new}
            return recoeval.compare(events=self.events, recs=recs, **options | self.options).verdict.decision
        except recoeval.DataError, recoeval.UsageError:
            return "error"


def get_positive(user):
    return FIRST_POSITIVE + user % POSITIVE_COUNT


def build_lists(hit_rate, first_filler, rng):
    """Return lists that hold their user's positive with probability `hit_rate`, if the user has a history."""
    items = np.tile(first_filler + np.arange(K), (USER_COUNT, 1))
    hit_users = np.flatnonzero(rng.random(KNOWN_USER_COUNT) < hit_rate)
    items[hit_users, rng.integers(0, K, len(hit_users))] = get_positive(hit_users)
    ranks = np.tile(np.arange(1, K + 1), USER_COUNT)
    return pl.DataFrame({"user": np.repeat(np.arange(USER_COUNT), K), "item": items.ravel(), "rank": ranks})


@cache
def build_comparison(old_hit_rate, new_hit_rate, seed=0):
    rng = np.random.default_rng(seed)
    users = np.arange(USER_COUNT)
    history = pl.DataFrame({"user": users[:KNOWN_USER_COUNT], "item": 500}).with_columns(time=START - timedelta(days=3))
    window = pl.DataFrame({"user": users, "item": get_positive(users)}).with_columns(time=START + timedelta(hours=9))
    events = pl.concat([history, window], how="vertical_relaxed")
    return Comparison(events, build_lists(old_hit_rate, 100, rng), build_lists(new_hit_rate, 200, rng))


def lose_baseline_users(comparison):
    return replace(comparison, old=comparison.old.filter(USER % 5 > 1))


def lose_most_baseline_users(comparison):
    return replace(comparison, old=comparison.old.filter(USER % 13 == 0))


def lose_random_baseline_rows(comparison):
    return replace(comparison, old=comparison.old.filter(np.random.default_rng(0).random(comparison.old.height) > 0.4))


def truncate_baseline(comparison):
    return replace(comparison, old=comparison.old.filter(pl.int_range(pl.len()).over("user") < 5))


def duplicate_baseline_rows(comparison):
    rows = comparison.old.select(pl.all().repeat_by(2).explode())
    return replace(comparison, old=rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user")))


def append_candidate_pool(lists):
    """Continue each list with 20 unpopular items, as if the model's whole candidate set had been written."""
    tail = lists.select("user").unique().join(pl.DataFrame({"item": range(600, 620)}), how="cross")
    return pl.concat([lists.select("user", "item", "rank"), tail.with_columns(rank=ITEM - 500)]).sort("user", "rank")


def reverse_baseline_ranks(comparison):
    return replace(comparison, old=append_candidate_pool(comparison.old).with_columns(score=1 / RANK, rank=200 - RANK))


def write_baseline_ranks_as_scores(comparison):
    return replace(comparison, old=append_candidate_pool(comparison.old).rename({"rank": "score"}))


def reverse_baseline_without_scores(comparison):
    """Reverse lists whose positives are mostly at the top, and in which the users' other items differ."""
    is_deep_hit = (ITEM >= FIRST_POSITIVE) & (USER % 11 == 1)
    rank = pl.when(is_deep_hit).then(100.5 + USER % 19).otherwise(RANK).rank("ordinal", descending=True).over("user")
    return replace(
        comparison, old=vary_filler_items(append_candidate_pool(comparison.old)).with_columns(rank=rank.cast(pl.Int64))
    )


def drop_baseline_order(comparison):
    """Write its candidate set sorted by id, without ranks. The unpopular items have the lowest ids."""
    tail = comparison.old.select("user").unique().join(pl.DataFrame({"item": range(-20, 0)}), how="cross")
    rows = [comparison.old.select("user", "item"), tail.with_columns(item=ITEM - 30 * (USER % 9))]
    return replace(comparison, old=pl.concat(rows, how="vertical_relaxed").sort("user", "item"))


def vary_filler_items(lists):
    return lists.with_columns(item=pl.when(ITEM < FIRST_POSITIVE).then(ITEM + 30 * (USER % 9)).otherwise(ITEM))


def pad_truncated_baseline(comparison):
    is_kept = pl.int_range(pl.len()).over("user") < 5
    return replace(comparison, old=comparison.old.with_columns(item=pl.when(is_kept).then(ITEM).otherwise(0)))


def prefix_items(lists, is_prefixed):
    return lists.with_columns(item=pl.when(is_prefixed).then(pl.format("sku-{}", ITEM)).otherwise(ITEM.cast(pl.String)))


def prefix_baseline_items(comparison):
    return replace(comparison, old=prefix_items(comparison.old, True))


def prefix_items_of_half_of_baseline_users(comparison):
    return replace(comparison, old=prefix_items(comparison.old, USER % 4 > 1))


def prefix_half_of_baseline_items(comparison):
    return replace(comparison, old=prefix_items(comparison.old, pl.int_range(pl.len()) % 2 == 0))


def give_candidate_constant_scores(comparison):
    """Set its scores to 0 over a candidate set that has the positive, which the model itself ranks last."""
    positives = comparison.new.select("user", item=get_positive(USER)).unique()
    rows = pl.concat([comparison.new.select("user", "item"), positives]).unique().sort("user", "item")
    return replace(comparison, new=rows.with_columns(score=0.0))


def insert_positives(lists, is_leaked):
    first_row = pl.int_range(pl.len()).over("user") == 0
    return lists.with_columns(item=pl.when(first_row & is_leaked).then(get_positive(USER)).otherwise(ITEM))


def train_candidate_on_window(comparison):
    return replace(comparison, new=insert_positives(comparison.new, USER % 3 > 0))


def train_both_on_window(comparison):
    return replace(train_candidate_on_window(comparison), old=insert_positives(comparison.old, USER % 7 == 0))


def count_candidate_popularity_on_window(comparison):
    """Add a release and a lasting bestseller to the window, and give every user the window's most popular items."""
    window = comparison.events.filter(pl.col("time") > START)
    outcomes = window.filter(ITEM >= FIRST_POSITIVE)
    purchases = [
        outcomes.filter(count > USER % 20).with_columns(item=pl.lit(item, pl.Int64))
        for item, count in {801: 18, 500: 10}.items()
    ]
    counts = pl.concat([window, *purchases]).group_by("item").agg(USER.n_unique())
    top_items = counts.sort("user", "item", descending=True).head(K).select("item", rank=pl.int_range(1, K + 1))
    new = outcomes.select("user").join(top_items, how="cross", maintain_order="left_right")
    return replace(comparison, events=pl.concat([comparison.events, *purchases]), new=new)


def pass_later_candidate_file(comparison):
    new = insert_positives(comparison.new, USER < KNOWN_USER_COUNT)
    return replace(comparison, new=new, new_path="new-2026-03-09.parquet")


def rank_only_test_pairs(comparison):
    return replace(comparison, new=comparison.new.unique("user").with_columns(item=get_positive(USER)))


def add_candidate_impressions(comparison, column, outcome_value, impression_value):
    """Add rows for items that users ignored, as the event log has if the candidate is the live model."""
    shown = comparison.events.filter(pl.col("time") > START).unique("user", keep="first")
    shown = pl.concat(shown.with_columns(item=pl.lit(item, pl.Int64)) for item in IGNORED_ITEMS)
    # An impression that another fault has added has no outcome in this column either.
    outcome = pl.when(~ITEM.is_in(IGNORED_ITEMS)).then(pl.lit(outcome_value))
    events = comparison.events.with_columns(outcome.alias(column))
    return replace(comparison, events=pl.concat([events, shown.with_columns(pl.lit(impression_value).alias(column))]))


def log_impressions_with_unknown_flag(comparison):
    return add_candidate_impressions(comparison, "did_engage", True, False)


def log_dislikes_on_unknown_scale(comparison):
    return add_candidate_impressions(comparison, "satisfaction", 5, 1)


def log_impressions_with_inverted_flag(comparison):
    return add_candidate_impressions(comparison, "was_passed_over", False, True)


def log_impressions_with_unknown_labels(comparison):
    labelled = add_candidate_impressions(comparison, "response", "opened", "ignored")
    is_dismissed = (pl.col("response") == "ignored") & (USER % 3 == 0)
    return add_event_columns(labelled, response=pl.when(is_dismissed).then(pl.lit("dismissed")).otherwise("response"))


def omit_min_rating(comparison):
    return add_candidate_impressions(comparison, "rating", 5, 1)


def include_test_set_in_train(comparison):
    new = insert_positives(comparison.new, USER < KNOWN_USER_COUNT)
    return replace(comparison, new=new).add_options(train=comparison.events)


# In the order in which they are applied: those that change a table's columns come after those that need them.
FAULTS = [
    lose_baseline_users,
    lose_most_baseline_users,
    lose_random_baseline_rows,
    truncate_baseline,
    pad_truncated_baseline,
    duplicate_baseline_rows,
    train_candidate_on_window,
    train_both_on_window,
    pass_later_candidate_file,
    include_test_set_in_train,
    rank_only_test_pairs,
    give_candidate_constant_scores,
    reverse_baseline_ranks,
    reverse_baseline_without_scores,
    write_baseline_ranks_as_scores,
    prefix_baseline_items,
    prefix_items_of_half_of_baseline_users,
    prefix_half_of_baseline_items,
    drop_baseline_order,
    log_impressions_with_unknown_flag,
    log_dislikes_on_unknown_scale,
    log_impressions_with_inverted_flag,
    log_impressions_with_unknown_labels,
    omit_min_rating,
    count_candidate_popularity_on_window,
]


def apply_mutations(comparison, mutations):
    for mutate in mutations:
        comparison = mutate(comparison)
    return comparison


def list_promoted_pairs(fault_pairs):
    return [
        [fault.__name__ for fault in faults]
        for faults in fault_pairs
        if apply_mutations(build_comparison(0.6, 0.5), faults).get_decision() == "promote"
    ]


def add_event_columns(comparison, **columns):
    return replace(comparison, events=comparison.events.with_columns(**columns))


HARMLESS_VARIATIONS = [
    lambda comparison: replace(comparison, old=comparison.old.filter(USER % 50 > 0)),
    lambda comparison: replace(comparison, old=prefix_items(comparison.old, USER % 20 == 0)),
    lambda comparison: replace(comparison, new=comparison.new.filter(USER % 100 > 0)),
    lambda comparison: replace(comparison, old=comparison.old.filter((USER % 10 > 0) | (RANK < 6))),
    lambda comparison: replace(comparison, old=comparison.old.filter((USER % 3 > 0) | (ITEM != 102))),
    lambda comparison: replace(comparison, new=append_candidate_pool(comparison.new)),
    lambda comparison: replace(comparison, new=comparison.new.sample(fraction=1, shuffle=True, seed=1)),
    lambda comparison: replace(comparison, old=pl.concat([comparison.old, comparison.old])),
    lambda comparison: replace(comparison, old=comparison.old.select("user", "item", score=(K - RANK) // 3)),
    lambda comparison: replace(comparison, new=comparison.new.select("user", "item", score=(1 / RANK).round(1))),
    lambda comparison: replace(comparison, events=pl.concat([comparison.events, comparison.events])),
    lambda comparison: add_event_columns(comparison, is_mobile=USER % 2, weekday=USER % 7),
    lambda comparison: add_event_columns(comparison, price=ITEM / 7, country=pl.lit("DE")),
    lambda comparison: replace(comparison, new_path="new-2026-03-02.parquet"),
    lambda comparison: replace(comparison, new_path="seed=20270101.parquet"),
    lambda comparison: comparison.add_options(min_lift=-0.02, add_baseline="popular"),
    lambda comparison: comparison.add_options(train=comparison.events.filter(pl.col("time") < START)),
]
