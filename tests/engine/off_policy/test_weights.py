"""The weights of every kind of policy, against the formulas in plain loops."""

import math
import random
from collections import defaultdict

import polars as pl
import pytest
from off_policy_support import SMALL_LOG, build_common_list, estimate_small_log
from support import assert_means, get_diagnostic_counts

EXAMINATION = [0.9, 0.5, 0.2]
ITEMS = "abcde"


def generate_slots(rng, has_requests):
    """Return shuffled slots with 0-based positions. Requests have one to three slots."""
    slots = []
    for request in range(25):
        for position, item in enumerate(rng.sample(ITEMS, rng.randint(1, 3))):
            slot = {"user": f"u{request % 7}", "item": item, "position": position, "reward": rng.choice([0, 1, 2.5])}
            slots.append(slot | {"propensity": rng.uniform(0.05, 1)} | ({"request": request} if has_requests else {}))
    rng.shuffle(slots)
    return slots


def generate_policy(rng, slots, key, is_stochastic):
    """Return rows with 1-based positions. One key has no list, and a list may be shorter or longer than a request."""
    rows = []
    key_values = sorted({slot[key] for slot in slots})[1:] if key else [None]
    for key_value in key_values:
        for position, item in enumerate(rng.sample(ITEMS, rng.randint(2, 4)), 1):
            row = {"position": position} | ({key: key_value} if key else {})
            if is_stochastic:
                for sampled_item, probability in zip(rng.sample(ITEMS, 3), [0.5, 0.3, 0.2], strict=True):
                    rows.append(row | {"item": sampled_item, "probability": probability})
            else:
                rows.append(row | {"item": item})
    return rows


def compute_expected_weights(slots, policy_rows, key, weighting):
    probabilities = defaultdict(float)
    for row in policy_rows:
        probabilities[row.get(key), row["item"], row["position"] - 1] = row.get("probability", 1)
    for slot in slots:
        slot_count = sum(other["request"] == slot["request"] for other in slots) if "request" in slot else 3
        item_probabilities = [probabilities[slot.get(key), slot["item"], position] for position in range(slot_count)]
        attention = math.sumprod(EXAMINATION[:slot_count], item_probabilities)
        yield {
            "propensity": item_probabilities[slot["position"]] / slot["propensity"],
            "both": attention / (slot_count * EXAMINATION[slot["position"]] * slot["propensity"]),
            "examination": attention / EXAMINATION[slot["position"]],
        }[weighting]


@pytest.mark.parametrize("weighting", ["propensity", "both", "examination"])
@pytest.mark.parametrize(
    ("key", "is_stochastic", "has_requests"),
    [
        ("request", False, True),
        ("user", False, False),
        (None, False, True),
        ("request", True, True),
        ("user", True, True),
        (None, True, False),
    ],
)
def test_estimates_match_the_formulas(weighting, key, is_stochastic, has_requests):
    rng = random.Random(1)
    slots = generate_slots(rng, has_requests)
    policy_rows = generate_policy(rng, slots, key, is_stochastic)
    log = pl.DataFrame(slots).drop(["propensity"] if weighting == "examination" else [])
    examination = None if weighting == "propensity" else EXAMINATION
    result = estimate_small_log(log, pl.DataFrame(policy_rows), examination=examination)

    expected = log.with_columns(
        weight=pl.Series(list(compute_expected_weights(slots, policy_rows, key, weighting))),
        attention=pl.col("position").replace_strict(dict(enumerate(examination or [1.0] * 3))),
    )
    weights = expected["weight"]
    rewards = weights * expected["reward"]
    request_count = 25 if has_requests else len(slots)
    mean_weight = (weights * expected["attention"]).sum() / expected["attention"].sum()
    ips = rewards.sum() / request_count
    assert_means(result, {"ips": ips, "snips": ips / mean_weight}, model="model")
    assert_means(result, {"ips": log["reward"].sum() / request_count}, model="logged")
    assert result.weights.filter(model="model").drop("model", "window", "std_error_factor").row(0) == pytest.approx(
        (weights.sum() ** 2 / (weights**2).sum(), rewards.sum() ** 2 / (rewards**2).sum(), mean_weight, weights.max())
    )
    bins = result.weight_bins.filter(model="model")
    assert bins["slots"].sum() == (weights > 0).sum()
    assert bins["min_weight"].max() <= weights.max() < 2 * bins["min_weight"].max()


@pytest.mark.parametrize("depth", [256, 257])
@pytest.mark.parametrize("reward", [255, 256, 0.5])
def test_positions_and_rewards_beyond_one_byte_are_exact(depth, reward):
    log = pl.DataFrame({"request_id": 1, "item_id": range(depth), "position": range(1, depth + 1), "propensity": 0.5})
    log = log.with_columns(reward=reward * (pl.col("position") == depth))
    assert_means(estimate_small_log(log, build_common_list(*range(depth))), {"ips": 2 * reward}, model="model")


@pytest.mark.usefixtures("both_kernel_modes")
@pytest.mark.parametrize("is_stochastic", [False, True])
def test_requests_span_batches(is_stochastic, monkeypatch):
    monkeypatch.setattr("recoeval.engine.off_policy.logged_requests._SLOTS_PER_BATCH", 1)
    policy = build_common_list("a", "b")
    policy = policy.with_columns(probability=1.0) if is_stochastic else policy
    assert_means(estimate_small_log(policy=policy, examination="1,0.5"), {"ips": (1 + 1 + 5) / 2}, model="model")


def test_propensities_of_one_select_the_examination_formula():
    result = estimate_small_log(SMALL_LOG.with_columns(propensity=1), examination="1,0.5")
    assert_means(result, {"ips": (1 + 0.5 + 2) / 2}, model="model")


def test_max_weight_clips():
    result = estimate_small_log(examination="1,0.5", max_weight=2)
    assert_means(result, {"ips": (1 + 1 + 2) / 2}, model="model")


def test_repeated_item_earns_nothing():
    policy = pl.DataFrame({"request_id": [1, 2], "items": ["a a", "a a"]})
    result = estimate_small_log(policy=policy)
    assert_means(result, {"ips": 1 / 0.5 / 2}, model="model")
    assert get_diagnostic_counts(result)["repeated_slots"] == 2


def test_skipped_position_earns_nothing():
    log = SMALL_LOG.drop("propensity").with_columns(pl.col("position").replace(2, 3))
    result = estimate_small_log(log, build_common_list("a", "c", "b"), examination="1,0.5,0.25")
    assert_means(result, {"ips": (1 + 0.25 + 4) / 2}, model="model")
    assert get_diagnostic_counts(result)["skipped_positions"] == 2


def test_common_list_is_ordered_by_score():
    policy = pl.DataFrame({"item_id": ["b", "a"], "probability": [0.3, 0.9]})
    assert_means(estimate_small_log(policy=policy), {"ips": 1 / 0.5 / 2}, model="model")
