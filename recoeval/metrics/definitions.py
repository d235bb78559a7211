"""The built-in metrics.

Notation: K is the cutoff, R a user's number of positives, L the list length after the cutoff, and h the number of hits.
Each metric's docstring is displayed to users and must match docs/reference/metrics.md, which also lists the
equivalents in other tools. The parameter `t` is abbreviated so that the formulas stay readable.
"""

# The docstrings are definitions for users, so they are not in the imperative mood.
# ruff: noqa: D401

import math

import polars as pl

from recoeval.metrics.formulas import compute_f_beta, compute_mcc, divide_or_zero
from recoeval.metrics.registry import register_metric
from recoeval.metrics.terms import Terms

_register_share = register_metric(higher_is_better=True, bounds=(0, 1))
_register_cost_share = register_metric(higher_is_better=False, bounds=(0, 1))
_register_amount = register_metric(higher_is_better=True, bounds=(0, math.inf))


@_register_share
def precision(t: Terms) -> pl.Expr:
    """Share of the K slots that hold a positive: h / K."""
    return divide_or_zero(t.hits, t.k)


@_register_share
def precision_shown(t: Terms) -> pl.Expr:
    """Share of the items shown that are positives: h / L."""
    return divide_or_zero(t.hits, t.shown)


@_register_share
def recall(t: Terms) -> pl.Expr:
    """Share of the user's positives that the list holds: h / R."""
    return divide_or_zero(t.hits, t.positives)


@_register_share
def recall_capped(t: Terms) -> pl.Expr:
    """Recall relative to the maximum that K slots allow: h / min(R, K)."""
    return divide_or_zero(t.hits, pl.min_horizontal(t.positives, t.k))


@_register_share
def f1(t: Terms) -> pl.Expr:
    """Per user, the harmonic mean of precision and recall."""
    return compute_f_beta(precision(t), recall(t))


@_register_share
def f1_of_means(t: Terms) -> pl.Expr:
    """Harmonic mean of mean precision and mean recall."""
    return compute_f_beta(t.mean_over_users(precision(t)), t.mean_over_users(recall(t)))


@_register_share
def micro_precision(t: Terms) -> pl.Expr:
    """All users' hits over all their slots: sum of h / sum of K."""
    return divide_or_zero(t.mean_over_users(t.hits), t.mean_over_users(t.k))


@_register_share
def micro_recall(t: Terms) -> pl.Expr:
    """All users' hits over all their positives: sum of h / sum of R."""
    return divide_or_zero(t.mean_over_users(t.hits), t.mean_over_users(t.positives))


@_register_share
def micro_f1(t: Terms) -> pl.Expr:
    """Harmonic mean of micro precision and micro recall."""
    return compute_f_beta(micro_precision(t), micro_recall(t))


@_register_share
def hit_rate(t: Terms) -> pl.Expr:
    """Share of users with at least one hit."""
    return t.hits > 0


@_register_amount
def hits(t: Terms) -> pl.Expr:
    """The number of hits: h."""
    return t.hits


@_register_share
def mrr(t: Terms) -> pl.Expr:
    """Reciprocal rank: 1 / the position of the first hit."""
    return t.sum_over_hits((t.nth == 1) / t.position)


@_register_share
def mrr_all(t: Terms) -> pl.Expr:
    """The sum of 1 / position over the hits, / R: MIND's MRR."""
    return divide_or_zero(t.sum_over_hits(1 / t.position), t.positives)


@register_metric(higher_is_better=True, bounds=(0, 1), skips=True)
def auc(t: Terms) -> pl.Expr:
    """Share of correctly ordered (positive, other) pairs in the entire list. Lists without such a pair are skipped."""
    hit_count = t.sum_over_hits(1, cut=False)
    pair_count = hit_count * (t.length - hit_count)
    # The Mann-Whitney U statistic, from the rank sum of the hits. A tied pair counts as half an inversion.
    inversion_count = t.sum_over_hits(t.tied_position, cut=False) - hit_count * (hit_count + 1) / 2
    return pl.when(pair_count > 0).then(1 - inversion_count / pair_count)


@_register_share
def rbp(t: Terms) -> pl.Expr:
    """Rank-biased precision with a persistence of 0.9. Gains are divided by the user's highest gain if it exceeds 1."""
    # (1 - p) * sum of gain * p^(position - 1), with persistence p = 0.9. No residual is added for unjudged items.
    return 0.1 * t.sum_over_hits(t.gain * pl.lit(0.9).pow(t.position - 1)) / t.top_gain.clip(lower_bound=1)


@_register_share
def bpref(t: Terms) -> pl.Expr:
    """Binary preference: recall with a penalty for judged negatives above each hit. Unjudged items are ignored."""
    # Follows trec_eval: both counts of negatives are capped at R. A user without negatives has no penalty.
    penalty = divide_or_zero(
        pl.min_horizontal(t.negatives_above, t.positives), pl.min_horizontal(t.negatives, t.positives)
    )
    return divide_or_zero(t.sum_over_hits(1 - penalty), t.positives)


@_register_share
def judged(t: Terms) -> pl.Expr:
    """Share of the K slots that have a judgement of any grade."""
    return divide_or_zero(t.judged, t.k)


@_register_share
def r_precision(t: Terms) -> pl.Expr:
    """Hits in the first R positions / R, regardless of K."""
    return divide_or_zero(t.sum_over_hits(t.position <= t.positives, cut=False), t.positives)


@_register_share
def map_(t: Terms) -> pl.Expr:
    """Average precision: the sum of precision at each hit / R."""
    # Follows trec_eval's map_cut: the maximum is below 1 if R > K. The maximum of `map_capped` is always 1.
    return divide_or_zero(t.sum_over_hits(t.nth / t.position), t.positives)


@_register_share
def map_capped(t: Terms) -> pl.Expr:
    """The sum of precision at each hit / min(R, K)."""
    return divide_or_zero(t.sum_over_hits(t.nth / t.position), pl.min_horizontal(t.positives, t.k))


def _compute_dcg(t: Terms, gain: pl.Expr) -> pl.Expr:
    return t.sum_over_hits(gain / (t.position + 1).log(2))


def _compute_ndcg(t: Terms, gain: pl.Expr) -> pl.Expr:
    # Follows trec_eval's ndcg_cut: the ideal ranking has the min(R, K) highest gains, whether or not they are listed.
    return divide_or_zero(_compute_dcg(t, gain), t.ideal_dcg(gain))


@_register_share
def ndcg(t: Terms) -> pl.Expr:
    """Gains discounted by log2(position + 1), as a share of the best possible list's."""
    return _compute_ndcg(t, t.gain)


@_register_share
def ndcg_exp(t: Terms) -> pl.Expr:
    """NDCG with 2^gain - 1 for the gain, which stresses the highest grades."""
    return _compute_ndcg(t, pl.lit(2.0).pow(t.gain) - 1)


@_register_amount
def dcg(t: Terms) -> pl.Expr:
    """The sum of the hits' gains, each divided by log2(position + 1): NDCG's numerator."""
    return _compute_dcg(t, t.gain)


@_register_amount
def value(t: Terms) -> pl.Expr:
    """Value predicted, not caused: per user, the sum of --value over the events of the hits."""
    return t.sum_over_hits(t.value)


@_register_share
def value_recall(t: Terms) -> pl.Expr:
    """Share of the value that is predicted: all users' value on hits / all users' value on positives."""
    return divide_or_zero(t.mean_over_users(value(t)), t.mean_over_users(t.positives_value))


def _count_true_negatives(t: Terms) -> pl.Expr:
    # Clipped, because a list with duplicate items can be longer than the catalog.
    return (t.catalog - t.shown - t.positives + t.hits).clip(0)


@_register_share
def accuracy(t: Terms) -> pl.Expr:
    """Share of the catalogue that is correctly shown or correctly omitted. Near 1 for any list."""
    correct_count = t.hits + _count_true_negatives(t)
    return divide_or_zero(correct_count, correct_count + t.shown + t.positives - 2 * t.hits)


@register_metric(higher_is_better=True, bounds=(-1, 1))
def mcc(t: Terms) -> pl.Expr:
    """Matthews correlation of shown and positive over the catalogue, from -1 to 1."""
    return compute_mcc(t.hits, t.shown - t.hits, t.positives - t.hits, _count_true_negatives(t))


@_register_share
def coverage(t: Terms) -> pl.Expr:
    """Share of the catalogue that is shown to at least one scored user."""
    return divide_or_zero(t.sum_over_items(t.exposure > 0), t.catalog)


@_register_cost_share
def gini(t: Terms) -> pl.Expr:
    """Inequality of exposure over the catalogue: 0 if it is uniform, near 1 if a few items have all of it."""
    # The rank-weighted form of the Gini coefficient. Items without exposure rank last and contribute 0.
    weighted_exposure = t.sum_over_items((t.catalog + 1 - 2 * t.place) * t.exposure)
    return divide_or_zero(weighted_exposure, t.catalog * t.sum_over_items(t.exposure))


@_register_share
def diversity(t: Terms) -> pl.Expr:
    """Probability that an item in one user's list is not in another's: 0 if all lists are equal."""
    unshared_count = t.sum_over_items(t.exposure * (t.lists - t.exposure))
    return divide_or_zero(unshared_count, (t.lists - 1) * t.sum_over_items(t.exposure))


def _compute_slot_mean(t: Terms, slot_value: pl.Expr) -> pl.Expr:
    # A micro average, because a macro average would assign a novelty of 0 to a user without a list.
    return divide_or_zero(t.mean_over_users(t.sum_over_slots(slot_value)), t.mean_over_users(t.shown))


@_register_cost_share
def popularity(t: Terms) -> pl.Expr:
    """Mean, over the items shown, of the share of users who had the item before the window."""
    return _compute_slot_mean(t, t.item_share)


@_register_amount
def novelty(t: Terms) -> pl.Expr:
    """Mean, over the items shown, of -log2 of the share of users who had the item before the window."""
    return _compute_slot_mean(t, t.item_surprise)


@_register_share
def serendipity(t: Terms) -> pl.Expr:
    """Share of the K slots that hold a positive from outside the K most popular items."""
    return divide_or_zero(t.sum_over_hits(t.item_rank > t.k), t.k)


@_register_share
def overlap(t: Terms) -> pl.Expr:
    """Share of the items shown that the baseline also shows to that user in its first K."""
    # Polars selects a number several times faster than it casts a Boolean to one.
    return _compute_slot_mean(t, pl.when(t.baseline_position <= t.k).then(1.0).otherwise(0.0))


@register_metric(higher_is_better=True, bounds=(0, 2))
def ild(t: Terms) -> pl.Expr:
    """Intra-list diversity: the mean of 1 - cosine over the pairs of the items shown, on their --features."""
    pair_count = t.shown * (t.shown - 1) / 2
    return divide_or_zero(pair_count - t.similarity, pair_count).clip(lower_bound=0)


@register_metric(higher_is_better=True, bounds=(0, 1), skips=True)
def exposure(t: Terms) -> pl.Expr:
    """In an item segment, its share of all scored users' first K slots, each weighted 1 / log2(position + 1)."""
    return t.segment_share
