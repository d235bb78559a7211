"""The additive results of scoring a shard. The aggregates of all shards merge into those of the entire job."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import polars as pl

from recoeval.engine.scan.matches import ScanCounts
from recoeval.statistics.moments import Moments
from recoeval.statistics.permutation import PermutationSums
from recoeval.statistics.value_tails import ValueTail

# The breakdown name under which the moments of served, returning users are kept. No column can have this name.
RETURNING_USERS = "(returning users)\n"
_NO_MOMENTS = Moments.concat([])


class Cell(NamedTuple):
    """The key of a partial result. `by` is empty for all users together."""

    by: str
    model: str
    window: str
    k: int | None = None


@dataclass(frozen=True)
class SourceCounts:
    """What one model's lists showed, in any window.

    Attributes:
        scan: The counts of the scan.
        unfinished_lists: The lists whose horizon passes the end of the event log.
        logged_lists: The lists whose query occurs in the event log.
        suspect_delimiters: The delimiters that occur in some item ids but in no hit. Those ids may be unsplit lists.
        items: With `Plan.collects_items`, each `item` and the number of `shards` in which the model has it.
    """

    scan: ScanCounts
    unfinished_lists: int
    logged_lists: int
    suspect_delimiters: frozenset[str]
    items: pl.DataFrame | None


@dataclass(frozen=True)
class PopulationCounts:
    """How the queries of one window divide for one model.

    Attributes:
        evaluated: The scored queries.
        unserved: The scored queries without a list.
        served_no_hit: The scored queries with a list but no hit within the largest K.
        no_positives: The lists in the window whose query has no positive.
        positives: The positives of the scored queries.
        cold: The scored queries whose user has no recent earlier event, if the plan tracks those.
        short_lists: The scored lists that are shorter than the largest K.
        repeated_hits: The slots that repeat a positive of their list.
        slots: The slots of the scored lists.
        positive_slots: Those of them that hold a positive.
        featureless_slots: The scored slots, up to the largest K, whose item has no features.
        max_positives: The largest number of positives of a query.
    """

    evaluated: int
    unserved: int
    served_no_hit: int
    no_positives: int
    positives: int
    cold: int
    short_lists: int
    repeated_hits: int
    slots: int
    positive_slots: int
    featureless_slots: int
    max_positives: int = field(metadata={"merge": max})


@dataclass(frozen=True)
class PositionCounts:
    """Where one model's hits are in one window.

    Attributes:
        hit_weights: For each `position` and number of `positives`, the `weight` of the hits in the overall mean.
        total_weight: The weight of all scored queries.
        hits: For each `position`, the number of `hits`.
        lengths: For each `length`, the number of `lists`.
    """

    hit_weights: pl.DataFrame
    total_weight: int
    hits: pl.DataFrame
    lengths: pl.DataFrame


@dataclass(frozen=True)
class ItemCounts:
    """One cell's counts by item. A count that the plan does not need is None.

    Attributes:
        exposure: For each `segment` and `item`, the number of lists that show it, as `exposure`.
        list_counts: Each segment's number of scored lists that are not empty.
        attention: Each `item` with its slots weighted by position, as `attention`.
        hits: Each `item` with its number of `hits`.
        positives: Each `item` with its number of `positives`.
    """

    exposure: pl.DataFrame | None = None
    list_counts: dict[str, int] | None = None
    attention: pl.DataFrame | None = None
    hits: pl.DataFrame | None = None
    positives: pl.DataFrame | None = None


@dataclass(frozen=True)
class ValueTotals:
    """The sums of `--value` over all scored queries: on the hits, and on all positives."""

    total: float
    positives_total: float


@dataclass(frozen=True)
class NewUserCounts:
    """How one model's lists fit the users who have no event before the window.

    Attributes:
        user_count: The scored new users who have a list.
        hit_count: Their hits.
        squared_hit_sum: The sum of the squares of each user's hits.
        exposure: Each `item` with the number of these users to whom it is `shown`.
        positives: Each `item` with the number of these users for whom it is a positive, as `positives`.
    """

    user_count: int
    hit_count: int
    squared_hit_sum: int
    exposure: pl.DataFrame
    positives: pl.DataFrame


class Interpretation(NamedTuple):
    """A second reading of the inputs: the code of its sensitivity check, and the end of a sentence that states it."""

    code: str
    description: str


class InterpretationScope(NamedTuple):
    """Interpretations applied together, to the pairs of models with `model` and `other`. None matches any model."""

    interpretations: tuple[Interpretation, ...]
    model: str | None = None
    other: str | None = None


@dataclass(frozen=True)
class ShardAggregates:
    """Counts and moments of some users. In every frame outside a list, the last column is the one that adds up.

    Attributes:
        moments: The moments of the per-user values, for every cell.
        permutation_sums: The sums of the permutation test.
        per_user: The per-user rows, one frame for each model, window and K.
        sources: By model.
        early_event_count: The events that precede their request.
        populations: By model and window.
        positions: By model and window.
        query_counts: For each cell without a K, the scored queries of each segment.
        items: By cell.
        value_totals: With `--value`, by cell and segment.
        value_tails: Likewise.
        shared_list_counts: For two models, or one model twice, the scored queries that both serve.
        history_event_count: The events before the first window.
        new_users: By model.
        slot_samples: By model, each shard's result of `sample_slots`.
        sensitivity_scopes: The interpretations that change the values of some models.
        sensitivity_moments: The moments against the baseline under each interpretation.
    """

    moments: Moments = field(default_factory=lambda: _NO_MOMENTS)
    permutation_sums: PermutationSums = field(default_factory=dict)
    per_user: list[pl.DataFrame] = field(default_factory=list)
    sources: dict[str, SourceCounts] = field(default_factory=dict)
    early_event_count: int = 0
    populations: dict[tuple[str, str], PopulationCounts] = field(default_factory=dict)
    positions: dict[tuple[str, str], PositionCounts] = field(default_factory=dict)
    query_counts: dict[Cell, dict[str, int]] = field(default_factory=dict)
    items: dict[Cell, ItemCounts] = field(default_factory=dict)
    value_totals: dict[Cell, dict[str, ValueTotals]] = field(default_factory=dict)
    value_tails: dict[Cell, dict[str, ValueTail]] = field(default_factory=dict)
    shared_list_counts: dict[tuple[str, str], int] = field(default_factory=dict)
    history_event_count: int = 0
    new_users: dict[str, NewUserCounts] = field(default_factory=dict)
    slot_samples: dict[str, list[pl.DataFrame]] = field(default_factory=dict)
    sensitivity_scopes: frozenset[InterpretationScope] = frozenset()
    sensitivity_moments: dict[InterpretationScope, Moments] = field(default_factory=dict)


def sum_counts(frames: Iterable[pl.DataFrame], count_column: str) -> pl.DataFrame:
    """Return one row for each combination of the other columns, with the sum of `count_column`."""
    rows = pl.concat(frames, how="diagonal_relaxed")
    count = pl.col(count_column)
    if not rows[count_column].dtype.is_float():
        count = count.cast(pl.Int64)
    return rows.group_by(pl.exclude(count_column)).agg(count.sum())


def merge_shards[Counts](shards: Iterable[Counts]) -> Counts:
    """Add up one dataclass of counts per shard, field by field, holding only two at a time."""
    return reduce(_add_values, shards)


def concat_cells(parts: Iterable[ShardAggregates]) -> ShardAggregates:
    """Combine aggregates of different cells of one shard. Their moments need no merging, only concatenation."""
    parts = list(parts)
    merged = merge_shards([ShardAggregates(), *(replace(part, moments=_NO_MOMENTS) for part in parts)])
    return replace(merged, moments=Moments.concat(part.moments for part in parts))


def _add_values(left: Any, right: Any) -> Any:
    """Add two values of one type: frames by their last column, and containers entry by entry."""
    if left is None or right is _NO_MOMENTS:
        return left
    if isinstance(left, pl.DataFrame):
        return sum_counts([left, right], left.columns[-1])
    if isinstance(left, frozenset):
        return left | right
    if isinstance(left, dict):
        return left | {key: _add_values(left[key], value) if key in left else value for key, value in right.items()}
    if is_dataclass(left) and not hasattr(left, "__add__"):
        sums = {
            member.name: member.metadata.get("merge", _add_values)(
                getattr(left, member.name), getattr(right, member.name)
            )
            for member in fields(left)
        }
        return replace(left, **sums)  # type: ignore[type-var]
    return left + right
