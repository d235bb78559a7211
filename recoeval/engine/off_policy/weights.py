"""Importance weights: the attention that a model gives to a logged slot, over that of the logging policy."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recoeval.compiled import FloatArray, Int64Array, OutputArray, kernel, kernel_helper
from recoeval.decision.support import TAIL_TERM_COUNT, RewardTerms
from recoeval.engine.aggregates import merge_shards
from recoeval.engine.off_policy.logged_requests import LoggedRequests, PositionArray, SlotBatch, SlotSpec
from recoeval.engine.off_policy.policies import ALL_SLOTS, Attention, MatchedPolicy
from recoeval.engine.threads import iter_in_threads

# Bin b of the histogram holds the weights from 2**(b + MIN_BIN_EXPONENT) up to twice that. The end bins are open.
MIN_BIN_EXPONENT = -10
_BIN_COUNT = 50
_EXPONENT_BIAS = 1023
_MANTISSA_BITS = 52


def _merge_largest_terms(terms: FloatArray, other_terms: FloatArray) -> FloatArray:
    return np.append(np.zeros(TAIL_TERM_COUNT), np.union1d(terms, other_terms))[-TAIL_TERM_COUNT:]


@dataclass(frozen=True, eq=False)
class Weighting:
    """The definition of the weights.

    Attributes:
        examination: The probability that a user looks at each position, shape `(depth,)`, or empty if unknown.
        max_weight: The value at which weights are clipped.
    """

    examination: FloatArray
    max_weight: float = math.inf


@dataclass(frozen=True, eq=False)
class WeightSums:
    """Sums over the logged slots of one model's weights w. They add up across shards.

    Attributes:
        weight_sum: The sum of w.
        weight_squares: The sum of w squared.
        reward_sum: The sum of w * reward.
        reward_squares: The sum of (w * reward) squared.
        max_weight: The largest w.
        largest_terms: As in `RewardTerms`.
        histogram: For each bin, the number of slots with w above 0, and their w * reward. Shape `(2, bin_count)`.
        shown_count: As in `Attention`.
    """

    weight_sum: float
    weight_squares: float
    reward_sum: float
    reward_squares: float
    max_weight: float = field(metadata={"merge": max})
    largest_terms: FloatArray = field(metadata={"merge": _merge_largest_terms})
    histogram: FloatArray
    shown_count: float

    @property
    def effective_sample_size(self) -> float:
        """The number of equally weighted slots that would give the same variance."""
        return self.weight_sum**2 / self.weight_squares if self.weight_squares else 0.0

    @property
    def reward_terms(self) -> RewardTerms:
        """The sums that show whether the log supports an interval."""
        return RewardTerms(self.reward_sum, self.reward_squares, self.max_weight, self.largest_terms)


class WeightedRequests(NamedTuple):
    """One model's sums over the slots of each request, shape `(request_count,)`, as defined in `metrics.estimators`.

    If they are kept, `slot_terms` has the terms of `ips` and of `weighted_attention`, shape `(2, slot_count)`.
    """

    ips: FloatArray
    weighted_attention: FloatArray
    sums: WeightSums
    slot_terms: FloatArray


@dataclass(frozen=True, eq=False)
class RequestWeigher:
    """Weights the slots of `requests`, which must not be empty, for any model."""

    requests: LoggedRequests
    spec: SlotSpec
    weighting: Weighting
    keeps_slot_terms: bool = False

    def weigh_requests(self, policy: MatchedPolicy | None) -> WeightedRequests:
        """Return the sums of `policy`, or with None those of the logging policy, whose weights are 1."""
        requests, examination = self.requests, self.weighting.examination
        position_attention = examination if len(examination) else np.ones(self.spec.depth)
        ips = np.empty(len(requests))
        weighted_attention = np.empty(len(requests))
        slot_terms = np.zeros((2, requests.slot_count if self.keeps_slot_terms else 0))

        def weigh_batch(batch: SlotBatch) -> WeightSums:
            slots, starts, weights, shown_count = self._compute_weights(batch, policy)
            rewards = batch.rewards[slots].astype(np.float64, copy=False)
            positions = batch.positions[slots]
            if self.keeps_slot_terms:
                batch_slots = slice(requests.starts[batch.requests.start], requests.starts[batch.requests.stop])
                slot_terms[:, batch_slots][:, slots] = weights * [rewards, position_attention[positions]]
            histogram = np.zeros((2, _BIN_COUNT))
            largest_terms = np.zeros(TAIL_TERM_COUNT)
            sums = _sum_weights(
                starts,
                weights,
                rewards,
                positions,
                position_attention,
                ips[batch.requests],
                weighted_attention[batch.requests],
                largest_terms,
                histogram,
            )
            return WeightSums(*sums, largest_terms, histogram, shown_count)

        sums = merge_shards(iter_in_threads(weigh_batch, requests.batches))
        return WeightedRequests(ips, weighted_attention, sums, slot_terms)

    def _compute_weights(self, batch: SlotBatch, policy: MatchedPolicy | None) -> Attention:
        """Return the attention of `policy` relative to that of the logging policy, clipped at `max_weight`."""
        if policy is None:
            return Attention(ALL_SLOTS, batch.starts, np.ones(len(batch.positions)), len(batch.positions))
        common_positions = self.spec.common_positions.astype(batch.positions.dtype)
        attention = policy.compute_attention(batch, common_positions, self.weighting.examination)
        weights = attention.values / self._compute_logging_attention(batch, attention.slots, attention.starts)
        return attention._replace(values=np.minimum(weights, self.weighting.max_weight, out=weights))

    def _compute_logging_attention(self, batch: SlotBatch, slots: Int64Array | slice, starts: Int64Array) -> FloatArray:
        """Return the denominator of the weight of each of `slots`: p, t(k), or n * t(k) * p. See `Attention`."""
        examination = self.weighting.examination
        if not len(examination):
            return batch.propensities[slots]
        attention = examination.take(batch.positions[slots])
        if self.spec.has_propensities:
            # Each of a request's n positions gives an unbiased estimate of an item's reward, and they are averaged.
            if self.spec.has_requests:
                attention *= np.repeat(np.diff(batch.starts), np.diff(starts))
            else:
                attention *= len(self.spec.common_positions)
            attention *= batch.propensities[slots]
        return attention


@kernel
def _sum_weights(
    starts: Int64Array,
    weights: FloatArray,
    rewards: FloatArray,
    positions: PositionArray,
    position_attention: FloatArray,
    ips: OutputArray,
    weighted_attention: OutputArray,
    largest_terms: OutputArray,
    histogram: OutputArray,
) -> tuple[float, float, float, float, float]:
    """Sum the weights of a batch by request and in total, in one pass.

    Args:
        starts: Each request's first slot, shape `(request_count + 1,)`.
        weights: Shape `(slot_count,)`, as are `rewards` and `positions`.
        rewards: Each slot's reward.
        positions: Each slot's index into `position_attention`.
        position_attention: The examination probabilities, or ones.
        ips: Receives each request's sum of weight * reward.
        weighted_attention: Receives each request's sum of weight * attention.
        largest_terms: Zeroed. Receives `WeightSums.largest_terms`.
        histogram: Zeroed. Receives `WeightSums.histogram`. A weight's bin is the exponent of its bit pattern.

    Returns:
        The first five fields of `WeightSums`.
    """
    weight_bits = weights.view(np.int64)
    weight_sum = weight_squares = reward_sum = reward_squares = max_weight = 0.0
    for request in range(len(starts) - 1):
        request_reward = request_attention = 0.0
        for signed_slot in range(starts[request], starts[request + 1]):
            slot = np.uint64(signed_slot)
            weight = weights[slot]
            if weight == 0:
                continue
            weighted_reward = weight * rewards[slot]
            request_reward += weighted_reward
            request_attention += weight * position_attention[np.uint64(positions[slot])]
            weight_sum += weight
            weight_squares += weight * weight
            reward_squares += weighted_reward * weighted_reward
            max_weight = max(max_weight, weight)
            # The second test skips the terms of clicks, which are nearly all equal.
            if (weighted_reward > largest_terms[0]) & (weighted_reward != largest_terms[-1]):
                _insert_distinct_term(largest_terms, weighted_reward)
            exponent = (weight_bits[slot] >> _MANTISSA_BITS) - _EXPONENT_BIAS
            bin_index = np.uint64(min(max(exponent - MIN_BIN_EXPONENT, 0), _BIN_COUNT - 1))
            histogram[0, bin_index] += 1
            histogram[1, bin_index] += weighted_reward
        ips[request] = request_reward
        weighted_attention[request] = request_attention
        reward_sum += request_reward
    return weight_sum, weight_squares, reward_sum, reward_squares, max_weight


@kernel_helper
def _insert_distinct_term(largest_terms: FloatArray, term: float) -> None:
    """Insert `term` into the ascending `largest_terms` and drop their first, unless they contain it already."""
    index = len(largest_terms) - 1
    while largest_terms[index] > term:
        index -= 1
    if largest_terms[index] < term:
        for lower_index in range(index):
            largest_terms[lower_index] = largest_terms[lower_index + 1]
        largest_terms[index] = term
