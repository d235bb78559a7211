"""Doubts: evidence that a comparison is invalid, whatever its metrics show. Each has a `check_*` function."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from itertools import combinations, permutations
from typing import Literal, NamedTuple

import polars as pl

from recoeval.statistics.distributions import apply_special_function

DoubtCode = Literal[
    "dated_after",
    "foresight",
    "train_overlap",
    "different_users",
    "low_ratings",
    "logging_bias",
    "rank_against_score",
    "only_positives",
    "repeated_items",
    "baseline_fell",
    "unequal_coverage",
    "tie_order",
    "ambiguous_outcome",
    "few_effective_rewards",
    "low_support",
    "excess_weight",
]
# The foresight check uses this many slots of each list, whatever K is: deeper slots dilute a leak.
FORESIGHT_DEPTH = 10
# On MovieTweetings, models without a leak reach 1.5 times the chance rate, and a leak of 3 days in 14 gives 2.4.
_MIN_RATIO_TO_CHANCE = 1.9
_MIN_RATIO_TO_OTHER_MODEL = 1.4
_FORESIGHT_ALPHA = 0.01
_MIN_POSITIVE_SLOT_SHARE = 0.99
# With this share of ties among a model's consecutive items, its lists have no order.
_MIN_TIED_SHARE = 0.99
# A join that doubles every row gives a half.
_MAX_REPEATED_SLOT_SHARE = 1 / 3
_MIN_LENGTH_TO_JUDGE_ORDER = 9
_MIN_REVERSED_HIT_RATIO = 2
_MIN_REVERSED_Z_SCORE = 4
_MAX_REPEATED_ROW_SHARE = 0.01
# Users repeat items, so without timestamps only a nearly complete overlap shows a leak.
_MAX_REPEATED_PAIR_SHARE = 0.9


@dataclass(frozen=True)
class Doubt:
    """One piece of evidence that a comparison is invalid.

    Attributes:
        code: The identifier that `--accept` takes.
        model: The model concerned, or None if the doubt is about the events and so applies to every model.
        message: What was observed, and how to resolve it.
        count: The number of users, lists, events or days that the message refers to.
        other: If set, the doubt applies only to the comparison of `model` with this model.
    """

    code: DoubtCode
    model: str | None
    message: str
    count: int = 1
    other: str | None = None

    def applies_to(self, candidate: str, baseline: str) -> bool:
        """Return whether this doubt invalidates the comparison of `candidate` with `baseline`."""
        return {self.model, self.other} <= {candidate, baseline, None}


def build_doubts_table(doubts: Iterable[Doubt]) -> pl.DataFrame:
    """Return the `doubts` result table, with one column per field of `Doubt`."""
    schema = {"code": pl.String, "model": pl.String, "message": pl.String, "count": pl.Int64, "other": pl.String}
    return pl.DataFrame([asdict(doubt) for doubt in doubts], schema=schema)


def check_dated_after(model: str, dates: Mapping[str, date], generated_at: date) -> Iterator[Doubt]:
    """Yield a doubt if a model's recommendations carry a date after `generated_at`.

    Args:
        model: The model's name.
        dates: The latest date in each dated directory and column, keyed by a description such as "column 'dt'".
        generated_at: The date on which the window starts.
    """
    later_dates = [(day, description) for description, day in dates.items() if day > generated_at]
    if later_dates:
        day, description = max(later_dates)
        message = (
            f"{model} may have been trained on the evaluation window: its {description} is dated {day}, after "
            f"the window's start on {generated_at}. Evaluate the recommendations that were generated at that start, or "
            "move --generated-at to the later date."
        )
        yield Doubt("dated_after", model, message, (day - generated_at).days)


class NewUserHits(NamedTuple):
    """A model's hits among new users, who have no event before the window.

    A model without a leak knows nothing about these users, so shuffling their lists among them would not lower the
    number of hits.

    Attributes:
        user_count: The number of new users.
        hit_count: Their total number of hits.
        squared_hit_sum: The sum over users of the squared number of hits.
        expected_hit_count: The expected `hit_count` if the lists were shuffled among these users.
    """

    user_count: int
    hit_count: int
    squared_hit_sum: int
    expected_hit_count: float

    @property
    def ratio_to_chance(self) -> float:
        """The observed number of hits divided by the expected number."""
        return self.hit_count / self.expected_hit_count if self.hit_count else 0.0

    @property
    def is_far_above_chance(self) -> bool:
        """Whether the ratio to chance is both large and statistically significant."""
        if self.ratio_to_chance < _MIN_RATIO_TO_CHANCE:
            return False
        # One user's hits are correlated, so the Poisson test counts clusters of hits rather than hits.
        cluster_size = self.squared_hit_sum / self.hit_count
        cluster_count = pl.Series([self.hit_count / cluster_size])
        p_value = apply_special_function("gammainc", cluster_count, self.expected_hit_count / cluster_size)[0]
        return bool(p_value < _FORESIGHT_ALPHA)


def check_foresight(hits_by_model: Mapping[str, NewUserHits]) -> Iterator[Doubt]:
    """Yield a doubt for each model that predicts new users far better than chance, against each other model.

    A model that is only slightly further above chance than an unsuspicious one is not doubted: an event log that
    starts shortly before the window raises both ratios.
    """
    suspects = {model for model, hits in hits_by_model.items() if hits.is_far_above_chance}
    for model, other_model in permutations(hits_by_model, 2):
        hits, other_hits = hits_by_model[model], hits_by_model[other_model]
        if model not in suspects:
            continue
        if other_model in suspects:
            comparison = f"and those of {other_model} {other_hits.ratio_to_chance:.1f} times"
            advice = "Check that --generated-at is not too early."
        elif hits.ratio_to_chance >= _MIN_RATIO_TO_OTHER_MODEL * other_hits.ratio_to_chance:
            comparison = f"and those of {other_model} do not"
            advice = "Train it only on events before --generated-at."
        else:
            continue
        message = (
            f"{model} appears to have been trained on the evaluation window: for {hits.user_count:,} users with no "
            f"earlier event, its lists have {hits.ratio_to_chance:.1f} times as many hits as expected by chance, "
            f"{comparison}. {advice} If it knows these users from older events, pass an event log that includes them."
        )
        yield Doubt("foresight", model, message, hits.user_count, other_model)


def check_train_overlap(repeated_count: int, test_count: int, *, has_timestamps: bool) -> Iterator[Doubt]:
    """Yield a doubt if the test set is largely in the training table.

    Args:
        repeated_count: The test rows that `--train` has with the same timestamp or, without timestamps, the distinct
            user-item pairs that it has.
        test_count: All test rows, or all distinct test pairs.
        has_timestamps: Whether both tables have timestamps.
    """
    if repeated_count > (_MAX_REPEATED_ROW_SHARE if has_timestamps else _MAX_REPEATED_PAIR_SHARE) * test_count:
        unit = "rows are in --train with the same timestamp" if has_timestamps else "user-item pairs are in --train"
        message = (
            f"The models may have been trained on the test set: {repeated_count:,} of its {test_count:,} {unit}. "
            "Split the events by time, and train only on the earlier part."
        )
        yield Doubt("train_overlap", None, message, repeated_count)


def check_logging_bias(propensity_columns: Iterable[str]) -> Iterator[Doubt]:
    """Yield a doubt for each propensity column of the event log."""
    for column in propensity_columns:
        message = (
            f"The event log has the propensity column {column!r}, so its events were caused by a logging policy. "
            "Ranking metrics ignore the propensities, and favour the model that is closest to that policy. Use "
            "recoeval estimate on such a log."
        )
        yield Doubt("logging_bias", None, message)


def check_different_users(models: Iterable[str], served_counts: Mapping[tuple[str, str], int]) -> Iterator[Doubt]:
    """Yield a doubt for each pair of models that share under half of the smaller one's users.

    Args:
        models: The models' names.
        served_counts: For each pair of models in that order, and each model paired with itself, the number of scored
            users who have a list from both.
    """
    for other_model, model in combinations(models, 2):
        shared_count = served_counts[other_model, model]
        model_count = served_counts[model, model]
        other_count = served_counts[other_model, other_model]
        if 2 * shared_count < min(model_count, other_count):
            message = (
                f"{model} and {other_model} serve different users: {model_count:,} and {other_count:,} of those "
                f"scored, and only {shared_count:,} in common, so the larger group would win. Generate both models' "
                "recommendations for the same users. The arms of an online test need an unpaired test of their rates."
            )
            yield Doubt("different_users", model, message, model_count + other_count - 2 * shared_count, other_model)


def check_low_ratings(
    positive_rating_range: tuple[float, float] | None, lowest_rating: float | None, positive_count: int
) -> Iterator[Doubt]:
    """Yield a doubt if the ratings differ and even the lowest one counts as a positive.

    Args:
        positive_rating_range: The minimum and maximum rating of the positive events, or None without ratings.
        lowest_rating: The minimum rating of all events.
        positive_count: The number of positive events.
    """
    if positive_rating_range is None:
        return
    minimum, maximum = positive_rating_range
    if lowest_rating == minimum < maximum:
        message = (
            f"Ratings from {minimum:g} to {maximum:g} all count as positives, so a model can win by predicting what "
            "users dislike. Set the lowest positive rating with --min-rating."
        )
        yield Doubt("low_ratings", None, message, positive_count)


def check_rank_against_score(model: str, ascending_count: int, list_count: int) -> Iterator[Doubt]:
    """Yield a doubt if the score rises with the rank in most lists.

    Args:
        model: The model's name.
        ascending_count: The number of lists in which the score rises with the rank.
        list_count: The number of lists with at least two different scores.
    """
    if 2 * ascending_count > list_count:
        message = (
            f"{model}'s lists may be in reverse order: in {ascending_count:,} of {list_count:,} the score rises with "
            "the rank. Write the best item first. If the score is a distance, so that lower is better, pass "
            "--column score=none."
        )
        yield Doubt("rank_against_score", model, message, ascending_count)


def check_rank_as_score(model: str, ascending_count: int, list_count: int) -> Iterator[Doubt]:
    """Yield a doubt if the scores are whole numbers that rise from row to row in most of `list_count` lists."""
    if 2 * ascending_count > list_count:
        message = (
            f"{model}'s lists may be in reverse order: in {ascending_count:,} of {list_count:,} the score is a whole "
            "number that rises from row to row, as a rank does. If it is a rank, name the column rank."
        )
        yield Doubt("rank_against_score", model, message, ascending_count)


def check_rising_hits(model: str, list_length: int, hits_by_model: Mapping[str, pl.DataFrame]) -> Iterator[Doubt]:
    """Yield doubts if the last third of a model's positions has most hits, against each model whose first third has.

    The hits of all models may rise if they rank the items that a user already has first.

    Args:
        model: The model's name.
        list_length: The median length of its lists.
        hits_by_model: For each model, the number of `hits` at each `position`.
    """
    if list_length < _MIN_LENGTH_TO_JUDGE_ORDER:
        return
    third = list_length // 3

    def count_thirds(hits: pl.DataFrame) -> list[int]:
        masks = (pl.col("position").is_between(start + 1, start + third) for start in (0, third, list_length - third))
        return [int(hits.filter(mask)["hits"].sum()) for mask in masks]

    first, middle, last = count_thirds(hits_by_model[model])
    is_significant = last - first > _MIN_REVERSED_Z_SCORE * (last + first) ** 0.5
    if not (is_significant and 0 < _MIN_REVERSED_HIT_RATIO * first <= last and 0 < middle < last):
        return
    message = (
        f"{model}'s lists may be in reverse order: the last third of their {list_length} positions has {last:,} hits, "
        f"and the first third {first:,}. Write the best item first. If the lists start with items that the user "
        "already has, pass --seen drop."
    )
    for other_model, hits in hits_by_model.items():
        other_first, _, other_last = count_thirds(hits)
        if other_first > max(first, other_last):
            yield Doubt("rank_against_score", model, message, last, other_model)


def check_row_order(model: str, slots: pl.DataFrame, run_count: int, list_count: int, k: int) -> Iterator[Doubt]:
    """Yield a doubt if lists without ranks or scores, which are cut at `k`, are sorted by id or interleaved.

    Args:
        model: The model's name.
        slots: The `position` and `item` of the top slots of a sample of its lists, in list order.
        run_count: The number of runs of consecutive rows of one list.
        list_count: The number of lists.
        k: The cutoff.
    """
    is_first = pl.col("position") == 1
    is_sorted = (pl.col("item") >= pl.col("item").shift()).all()
    lists = slots.group_by(is_first.cum_sum()).agg(pl.len(), is_sorted=is_sorted)
    sorted_count = lists.filter("is_sorted", pl.col("len") >= _MIN_LENGTH_TO_JUDGE_ORDER).height
    is_sorted_by_id = 2 * sorted_count > lists.height
    if is_sorted_by_id or run_count > _MIN_LENGTH_TO_JUDGE_ORDER * list_count:
        message = (
            f"{model} has no rank or score, so the order of its rows chooses the first {k} items, and those rows are "
            f"{'sorted by item id' if is_sorted_by_id else 'not grouped by list'}. Write the model's ranks or scores."
        )
        yield Doubt("tie_order", model, message, list_count)


def check_constant_scores(model: str, tied_count: int, slot_count: int, list_count: int, k: int) -> Iterator[Doubt]:
    """Yield a doubt if lists that are cut at `k` have no order. The opposite order of their ties is no better.

    Args:
        model: The model's name.
        tied_count: The number of slots that tie with the preceding one.
        slot_count: The number of slots of all lists.
        list_count: The number of lists.
        k: The cutoff.
    """
    if slot_count > k * list_count and tied_count >= _MIN_TIED_SHARE * (slot_count - list_count):
        message = (
            f"Nearly all items of a list of {model} have the same score, so their ids choose the first {k}. "
            "Write the model's real scores or ranks, or only the items that it shows."
        )
        yield Doubt("tie_order", model, message, tied_count)


def check_repeated_items(model: str, repeated_slot_count: int, positive_slot_count: int) -> Iterator[Doubt]:
    """Yield a doubt if many of the slots that hold a positive repeat an earlier slot of their list."""
    if repeated_slot_count > _MAX_REPEATED_SLOT_SHARE * positive_slot_count:
        message = (
            f"{model}'s lists repeat their items, and so are shorter than they appear: {repeated_slot_count:,} of the "
            f"{positive_slot_count:,} slots that hold a positive repeat an earlier slot. Check for a join that "
            "duplicates rows."
        )
        yield Doubt("repeated_items", model, message, repeated_slot_count)


def check_only_positives(model: str, positive_slot_count: int, slot_count: int) -> Iterator[Doubt]:
    """Yield a doubt if nearly all `slot_count` slots of the scored users' lists hold positives."""
    if slot_count and positive_slot_count >= _MIN_POSITIVE_SLOT_SHARE * slot_count:
        message = (
            f"{model} appears to rank only the user-item pairs of the test set, which any model gets right: "
            f"{positive_slot_count:,} of its {slot_count:,} slots are positives. Generate each user's top items out of "
            "all candidates or, if the event log has a label column that was not detected, name it with "
            "--column relevance=NAME."
        )
        yield Doubt("only_positives", model, message, positive_slot_count)
