"""Doubts about an off-policy estimate: evidence that the logged slots cannot support it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from recoeval.compiled import FloatArray
from recoeval.decision.doubts import Doubt

# With fewer, intervals cover the true reward too rarely. See benchmarks/estimator_simulation.py.
_MIN_EFFECTIVE_REWARDS = 100
_MAX_VARIANCE_GROWTH = 0.1
# The terms of these two ranks measure the tail, because they hardly depend on whether a log has the very largest ones.
_TAIL_SCALE_RANK = 10
TAIL_TERM_COUNT = 100
# The ratio of those terms from which a tail counts as heavy. It is 4.6 for Pareto rewards of shape 1.5, the heaviest
# tail that the intervals allow for, and 2.1 for 10,000 log-normal rewards with a sigma of 1.
_HEAVY_TAIL_RATIO = 4
# The variance that a log can lack under a heavy tail, as a multiple of the square of the term at `_TAIL_SCALE_RANK`.
_UNSEEN_VARIANCE_FACTOR = 500
# The mean weight has an expected value of 1 if the propensities are correct and the model's choices are all possible.
_MIN_MEAN_WEIGHT = 0.9
_MAX_MEAN_WEIGHT = 1.1
_MAX_UNSHOWN_SHARE = 0.05


class MeanWeight(NamedTuple):
    """A model's mean weight, and its one-sided confidence limits."""

    value: float
    lower_limit: float
    upper_limit: float


class RewardTerms(NamedTuple):
    """A summary of one model's terms, weight * reward, over the logged slots.

    Attributes:
        total: Their sum.
        squares: The sum of their squares, to which the variance of the estimate is roughly proportional.
        max_weight: The largest weight, with or without a reward.
        largest: The largest distinct terms in ascending order, after zeros if needed. Shape `(TAIL_TERM_COUNT,)`.
    """

    total: float
    squares: float
    max_weight: float
    largest: FloatArray

    @property
    def effective_count(self) -> float:
        """The number of equal terms that would give the same relative variance."""
        return self.total**2 / self.squares if self.squares else 0.0

    def compute_variance_growth(self, logged_terms: RewardTerms) -> float:
        """Return the share by which one more large term would raise `squares`.

        That term is the largest observed one or, if it is larger, a typical reward at `max_weight`. `logged_terms` are
        those of the logging policy, which equal the rewards.
        """
        if not self.squares:
            return math.inf
        typical_reward = logged_terms.squares / logged_terms.total if logged_terms.total else 0.0
        return max(self.max_weight * typical_reward, float(self.largest[-1])) ** 2 / self.squares


def compute_std_error_factor(terms: RewardTerms, logged_terms: RewardTerms) -> float:
    """Return the factor on a model's standard errors that keeps intervals valid among the logs without a doubt.

    The doubt and the estimate depend on the same terms, so logs that pass narrowly are a biased sample. They have more
    rewards than expected, or lack their share of the largest ones. The factor is 1 for a log that passes by a wide
    margin and has no heavy tail. Terms that raise the doubt do not add to it.

    Args:
        terms: The model's terms.
        logged_terms: The logging policy's terms.
    """
    # The logging policy's terms are the usual baseline. Their bias shifts a difference by more than their own widened
    # variance would cover, so their factor applies to every model.
    return math.sqrt(
        max(_compute_variance_factor(terms, logged_terms), _compute_variance_factor(logged_terms, logged_terms))
    )


def _compute_variance_factor(terms: RewardTerms, logged_terms: RewardTerms) -> float:
    if terms.effective_count < _MIN_EFFECTIVE_REWARDS:
        return 1.0
    limit_ratio = max(
        _MIN_EFFECTIVE_REWARDS / terms.effective_count,
        terms.compute_variance_growth(logged_terms) / _MAX_VARIANCE_GROWTH,
    )
    if limit_ratio > 1:
        return 1.0
    # The variance rises from 1 at three quarters of a limit to 3 at the limit.
    variance_factor = max(1.0, 8 * limit_ratio - 5)
    tail_scale = float(terms.largest[-_TAIL_SCALE_RANK])
    # Rewards with few distinct values, such as clicks, have no tail to extrapolate.
    if tail_scale and logged_terms.largest[-_TAIL_SCALE_RANK]:
        heaviness = tail_scale / max(tail_scale, _HEAVY_TAIL_RATIO * float(terms.largest[0]))
        variance_factor += heaviness**4 * _UNSEEN_VARIANCE_FACTOR * tail_scale**2 / terms.squares
    return variance_factor


def check_effective_rewards(model: str, terms: RewardTerms, logged_terms: RewardTerms) -> Iterator[Doubt]:
    """Yield a doubt if the estimate from a model's `terms`, or its variance, rests on too few rewards."""
    effective_rewards = terms.effective_count
    variance_growth = terms.compute_variance_growth(logged_terms)
    if effective_rewards < _MIN_EFFECTIVE_REWARDS:
        message = (
            f"The estimate for {model} rests on {int(effective_rewards):,} effective rewards, and a reliable interval "
            f"needs {_MIN_EFFECTIVE_REWARDS}. Log more requests and, if its weights are large, show its items more "
            "often."
        )
    elif variance_growth > _MAX_VARIANCE_GROWTH:
        message = (
            f"The largest weights or rewards of {model} are too rare for a reliable interval: one more such slot would "
            f"raise its variance by {variance_growth:.0%}, and the limit is {_MAX_VARIANCE_GROWTH:.0%}. If the weights "
            "vary, give the logging policy a minimum propensity, or clip them with --max-weight. If the rewards are "
            "amounts, cap them, for example at their 99th percentile."
        )
    else:
        return
    yield Doubt("few_effective_rewards", model, message, max(1, int(effective_rewards)))


def check_weight_support(model: str, mean_weight: MeanWeight, *, is_clipped: bool) -> Iterator[Doubt]:
    """Yield a doubt if the mean weight shows that part of the model's choices has no logged outcome."""
    if mean_weight.upper_limit >= _MIN_MEAN_WEIGHT:
        return
    clipping = " Also raise --max-weight, or omit it." if is_clipped else ""
    message = (
        f"The mean weight of {model} is {mean_weight.value:.2f} and not 1, so about {1 - mean_weight.value:.0%} of its "
        "slots have no logged outcome and count as 0. Check that it has a full list for every request, and let the "
        f"logging policy show its items at random in a share of the requests.{clipping}"
    )
    yield Doubt("low_support", model, message)


def check_shown_share(model: str, shown_count: float, slot_count: int) -> Iterator[Doubt]:
    """Yield a doubt if a model that should only reorder the logged items has others, or leaves slots empty."""
    unshown_count = round(slot_count - shown_count)
    if unshown_count <= _MAX_UNSHOWN_SHARE * slot_count:
        return
    message = (
        f"{unshown_count / slot_count:.0%} of the slots of {model} are empty or hold an item that the request did not "
        "show, and count as 0. Examination probabilities only support a model that reorders the shown items. For "
        "other models, show items at random in a share of the requests, and log the propensities."
    )
    yield Doubt("low_support", model, message, unshown_count)


def check_excess_weight(model: str, mean_weight: MeanWeight) -> Iterator[Doubt]:
    """Yield a doubt if the mean weight is too high for correct propensities, which inflates the estimate."""
    if mean_weight.lower_limit <= _MAX_MEAN_WEIGHT:
        return
    message = (
        f"The mean weight of {model} is {mean_weight.value:.2f} and not 1, so its estimate is inflated. Log every "
        "shown slot, with the probability of that item at that position, and not that of the entire list. The "
        "model's lists must not depend on what was shown."
    )
    yield Doubt("excess_weight", model, message)
