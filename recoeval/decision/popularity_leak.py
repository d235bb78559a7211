"""The `foresight` check of a model that gives most users the same items, so that shuffling its lists shows nothing."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from recoeval.compiled import FloatArray
from recoeval.decision.doubts import FORESIGHT_DEPTH, Doubt

_POSITION_WEIGHTS = 1 / np.log2(np.arange(FORESIGHT_DEPTH) + 2)
# From one hour to four years.
_HALF_LIFE_HOURS = 2.0 ** np.arange(16)
_MIN_COMMON_SLOT_SHARE = 0.5
# The share of the gap between the best earlier popularity list and the window's own, from which a list is doubted.
_MIN_CLOSED_GAP_SHARE = 0.75
_MIN_Z_SCORE = 3
# Below this share of the window's own list, earlier popularity is no reference for what a model can know.
_MIN_REFERENCE_SHARE = 0.15


def find_common_list(slots: pl.DataFrame) -> pl.Series | None:
    """Return the top items of lists that are mostly the same, or None. `slots` has their `position` and `item`."""
    top_slots = slots.filter(pl.col("position") <= FORESIGHT_DEPTH)
    items = top_slots.group_by("item").agg(pl.len(), weight=(1 / (pl.col("position") + 1).log(2)).sum())
    top_items = items.sort("weight", "item", descending=True).head(FORESIGHT_DEPTH)
    return top_items["item"] if top_items["len"].sum() > _MIN_COMMON_SLOT_SHARE * top_slots.height else None


def check_popularity_leak(
    model: str, common_list: pl.Series, other_models: Iterable[str], window: pl.DataFrame, history: pl.DataFrame
) -> Iterator[Doubt]:
    """Yield doubts if `common_list` is nearly the window's own popularity list, and no earlier list comes close.

    A list's value is the sum of its items' users in the window, with the position weights of NDCG.

    Args:
        model: The model's name.
        common_list: The result of `find_common_list`.
        other_models: The models against which a leak would favour it.
        window: The number of `users` of each `item` in the window.
        history: The number of `users` for each `item` and `age`, in hours before the last earlier event.
    """
    length = len(common_list)
    user_counts = window["users"].to_numpy()

    def compute_item_weights(items: pl.Series) -> FloatArray:
        return window["item"].replace_strict(items, _POSITION_WEIGHTS[: len(items)], default=0.0).to_numpy()

    def rank_items(half_life: float) -> pl.Series:
        decayed_users = pl.col("users") * 0.5 ** (pl.col("age") / half_life)
        items = history.group_by("item").agg(decayed_users.sum())
        return items.top_k(length, by=["users", "item"]).sort("users", "item", descending=True)["item"]

    if history.is_empty() or window.is_empty():
        return
    top_counts = np.sort(user_counts)[::-1][:length]
    max_value = top_counts @ _POSITION_WEIGHTS[: len(top_counts)]
    model_weights = compute_item_weights(common_list)
    model_value = model_weights @ user_counts
    if model_value < _MIN_CLOSED_GAP_SHARE * max_value:
        return
    reference_weights = max(
        (compute_item_weights(rank_items(half_life)) for half_life in _HALF_LIFE_HOURS),
        key=lambda weights: weights @ user_counts,
    )
    reference_value = reference_weights @ user_counts
    gain = model_value - reference_value
    # The counts are Poisson. The earlier ones, from which the reference is ranked, add as much variance again.
    std_error = np.sqrt(2 * (model_weights - reference_weights) ** 2 @ user_counts)
    if (
        reference_value >= _MIN_REFERENCE_SHARE * max_value
        and gain >= _MIN_CLOSED_GAP_SHARE * (max_value - reference_value)
        and gain > _MIN_Z_SCORE * std_error
    ):
        message = (
            f"{model} appears to rank items by their popularity in the evaluation window: its most common items reach "
            f"{model_value / max_value:.0%} of the hits of the window's own top {length}, and the best list from "
            f"earlier popularity {reference_value / max_value:.0%}. Count only events before --generated-at. A model "
            "that knows of releases or campaigns in advance can do this without a leak."
        )
        yield from (Doubt("foresight", model, message, round(gain), other_model) for other_model in other_models)
