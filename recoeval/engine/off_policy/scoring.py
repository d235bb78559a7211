"""The stages that estimate every model's reward on one shard: requests, weights, per-user values, aggregates."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from recoeval.engine.aggregates import merge_shards
from recoeval.engine.off_policy.cohorts import RequestCohort, build_request_cohort
from recoeval.engine.off_policy.logged_requests import (
    LoggedRequests,
    SlotBatch,
    SlotSpec,
    classify_position_faults,
    read_logged_requests,
)
from recoeval.engine.off_policy.policies import ListLookup, MatchedPolicy, Policy
from recoeval.engine.off_policy.weights import RequestWeigher, WeightedRequests, Weighting, WeightSums
from recoeval.engine.scan.matches import ScanCounts
from recoeval.engine.segments import Breakdown
from recoeval.engine.shard import Shard
from recoeval.engine.threads import iter_in_threads
from recoeval.engine.windows import Window
from recoeval.metrics.estimators import ESTIMATOR_TERMS
from recoeval.statistics.moments import Moments, MomentsBuilder, Pairing, WeightedValues
from recoeval.statistics.permutation import PermutationSums, compute_permutation_sums

logger = logging.getLogger(__name__)

# The name of the built-in model that stands for the logging policy.
LOGGED = "logged"


@dataclass(frozen=True, eq=False)
class EstimationPlan:
    """The immutable description of an off-policy job, which every shard receives.

    Attributes:
        windows: The windows that select requests. The first one decides the verdict.
        slots: How the event log is read.
        weighting: The definition of the weights.
        policies: The user's models, by name.
        baseline: The model that the others are compared with.
        breakdowns: The breakdowns of `--by`, whose source is the users, the items or the events.
        permutation_seed: The seed of the permutation test, or None if it is not used.
        keeps_per_user: Whether to keep the per-user rows.
    """

    windows: list[Window]
    slots: SlotSpec
    weighting: Weighting
    policies: dict[str, Policy]
    baseline: str
    breakdowns: list[Breakdown]
    permutation_seed: int | None
    keeps_per_user: bool

    @property
    def models(self) -> list[str]:
        """The names of all models, that of the logging policy first."""
        return [LOGGED, *self.policies]


@dataclass(frozen=True)
class RequestCounts:
    """The requests of one window.

    Attributes:
        requests: All requests.
        slots: Their slots.
        rewarded_slots: Those with a reward.
        skipping_requests: The requests that lack a position below their last one.
        repeating_requests: The requests with two slots at one position.
        repeating_examples: The ids of some of them.
    """

    requests: int
    slots: int
    rewarded_slots: int
    skipping_requests: int
    repeating_requests: int
    repeating_examples: frozenset[str]


@dataclass(frozen=True)
class ModelCounts:
    """One model in one window.

    Attributes:
        weights: The sums of its weights.
        unserved_requests: The requests for which it has no list.
        rewarded_requests: The requests whose estimated reward is above 0.
        repeated_slots: As in `MatchedPolicy`.
        scan: The counts of the scan of its lists.
    """

    weights: WeightSums
    unserved_requests: int
    rewarded_requests: int
    repeated_slots: int
    scan: ScanCounts


@dataclass(frozen=True)
class ShardEstimates:
    """Counts and moments of some users, which add up across shards. Only windows with a request have entries.

    Attributes:
        moments: The moments of the terms of `metrics.estimators`, for every cell.
        permutation_sums: The sums of the permutation test.
        per_user: The per-user rows, one frame for each model and window.
        windows: By window.
        models: By model and window.
    """

    moments: Moments = field(default_factory=lambda: Moments.concat([]))
    permutation_sums: PermutationSums = field(default_factory=dict)
    per_user: list[pl.DataFrame] = field(default_factory=list)
    windows: dict[str, RequestCounts] = field(default_factory=dict)
    models: dict[tuple[str, str], ModelCounts] = field(default_factory=dict)


def estimate_shard(plan: EstimationPlan, shard: Shard) -> ShardEstimates:
    """Estimate the reward of every model of `plan` on the users of `shard`, in every window."""
    return merge_shards(_estimate_window(plan, shard, window) for window in plan.windows)


def _estimate_window(plan: EstimationPlan, shard: Shard, window: Window) -> ShardEstimates:
    requests = read_logged_requests(shard, plan.slots, window)
    logger.info("Read %d requests with %d slots in the window %s", len(requests), requests.slot_count, window.name)
    if not len(requests):
        return ShardEstimates()

    # Numbering the lists and numbering the users take one core each.
    with ThreadPoolExecutor(1) as executor:
        list_keys = list({policy.key_roles for policy in plan.policies.values()})
        pending_lookups = executor.map(partial(ListLookup.from_requests, requests), list_keys)
        cohorts = [build_request_cohort(shard, requests, breakdown) for breakdown in [None, *plan.breakdowns]]
        lookups = dict(zip(list_keys, pending_lookups, strict=True))
    keeps_slot_terms = any(cohort.slot_units for cohort in cohorts)
    weigher = RequestWeigher(requests, plan.slots, plan.weighting, keeps_slot_terms)
    weighted_requests = {LOGGED: weigher.weigh_requests(None)}
    model_counts = {(LOGGED, window.name): _count_model(weighted_requests[LOGGED], None)}
    for model, policy in plan.policies.items():
        matched_policy = policy.match_requests(shard, lookups[policy.key_roles], plan.slots)
        weighted_requests[model] = weigher.weigh_requests(matched_policy)
        model_counts[model, window.name] = _count_model(weighted_requests[model], matched_policy)
        # Free these lists before the next model's are read.
        del matched_policy
        logger.info("Weighted the slots for %s", model)

    counts = ShardEstimates(windows={window.name: _count_requests(plan.slots, shard, requests)}, models=model_counts)
    parts = (_aggregate_cohort(plan, shard, window.name, cohort, weighted_requests) for cohort in cohorts)
    return merge_shards([counts, *parts])


def _count_requests(spec: SlotSpec, shard: Shard, requests: LoggedRequests) -> RequestCounts:
    def count_batch(batch: SlotBatch) -> RequestCounts:
        repeating_requests = np.zeros(0, np.int64)
        skipping_count = 0
        examples = []
        if spec.has_requests:
            repeating_requests, skipping_count = classify_position_faults(batch.starts, batch.positions, spec.depth)
        if len(repeating_requests):
            request_keys = requests.keys["request"][batch.requests][repeating_requests[:1]]
            examples = shard.id_encoders["request"].decode_keys(request_keys).to_list()
        return RequestCounts(
            requests=len(batch.starts) - 1,
            slots=len(batch.rewards),
            rewarded_slots=int(np.count_nonzero(batch.rewards > 0)),
            skipping_requests=int(skipping_count),
            repeating_requests=len(repeating_requests),
            repeating_examples=frozenset(map(str, examples)),
        )

    return merge_shards(iter_in_threads(count_batch, requests.batches))


def _count_model(weighted_requests: WeightedRequests, policy: MatchedPolicy | None) -> ModelCounts:
    rewarded_count = int(np.count_nonzero(weighted_requests.ips))
    if policy is None:
        return ModelCounts(weighted_requests.sums, 0, rewarded_count, 0, ScanCounts())
    unserved_count = 0 if policy.has_list.all() else int(np.count_nonzero(~policy.has_list[policy.list_indices]))
    return ModelCounts(
        weighted_requests.sums, unserved_count, rewarded_count, int(policy.repeated_slot_count), policy.scan_counts
    )


def _aggregate_cohort(
    plan: EstimationPlan,
    shard: Shard,
    window: str,
    cohort: RequestCohort,
    weighted_requests: dict[str, WeightedRequests],
) -> ShardEstimates:
    """Reduce the requests' sums to per-user values, and those to moments."""
    pairing = Pairing(ESTIMATOR_TERMS, {"ips": 1}, plan.baseline, "ips")
    builder = MomentsBuilder(pairing, cohort.by, window, None, cohort.users.groups)
    models = sorted(plan.models, key=lambda model: model != plan.baseline)
    model_requests = [weighted_requests[model] for model in models]
    terms = dict(zip(models, iter_in_threads(cohort.average_by_user, model_requests), strict=True))
    _, attention = terms[LOGGED]
    user_rewards = {}
    for model in models:
        user_rewards[model], weighted_attention = terms[model]
        builder.add_model(
            model, {"ips": user_rewards[model], "weighted_attention": weighted_attention, "attention": attention}
        )

    per_user = []
    permutation_sums: PermutationSums = {}
    if not cohort.by:
        user_ids = shard.id_encoders["user"].decode_keys(cohort.users.user_keys)
        if plan.keeps_per_user:
            per_user = [_build_per_user_rows(model, window, user_ids, user_rewards[model]) for model in plan.models]
        if plan.permutation_seed is not None:
            permutation_sums = compute_permutation_sums(
                user_ids,
                {(model, window, None, "ips"): rewards.totals for model, rewards in user_rewards.items()},
                plan.permutation_seed,
            )
    return ShardEstimates(builder.build_moments(), permutation_sums, per_user)


def _build_per_user_rows(model: str, window: str, user_ids: pl.Series, rewards: WeightedValues) -> pl.DataFrame:
    rows = pl.DataFrame({"user": user_ids, "requests": rewards.weights, "ips": rewards.values})
    keys = {"model": pl.lit(model), "window": pl.lit(window), "k": pl.lit(None, pl.Int64)}
    return rows.select(**keys, user="user", requests=pl.col("requests").cast(pl.Int64), ips="ips")
