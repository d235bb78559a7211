"""The slots that a logging policy showed, grouped by request."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recoeval.compiled import FloatArray, Int32Array, Int64Array, kernel
from recoeval.engine.groups import expand_ranges, find_run_starts, sizes_to_starts, sort_by_group
from recoeval.engine.id_encoder import NO_KEY, combine_keys
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.queries import Queries
from recoeval.engine.query_builders.base import find_timestamps_inside
from recoeval.engine.shard import Shard
from recoeval.engine.threads import map_in_threads
from recoeval.engine.windows import Window, is_between
from recoeval.inputs.id_rules import PADDING

# The rows of one request may have different timestamps, but are assumed to be within this duration of each other.
_MAX_REQUEST_DURATION = timedelta(days=1)
# The arrays of this many slots fit in the CPU cache.
_SLOTS_PER_BATCH = 2**17
_REQUEST_KEY = ("user", "request")
# Positions and rewards take one byte each if they fit, because the slots are most of a job's memory.
PositionArray = NDArray[np.uint8 | np.uint32]


@dataclass(frozen=True, eq=False)
class SlotSpec:
    """How the rows of the event log become slots.

    Attributes:
        reward: A row's reward.
        first_position: The number of the top position, 0 or 1.
        depth: The number of leading slots of a model's list that cover every logged position.
        common_positions: Without `has_requests`, the event log's distinct positions, counted from 0, which every
            request is taken to fill. Otherwise empty, because each request fills the positions of its slots.
        has_requests: Whether the event log has a request column. Otherwise each row is a request.
        has_propensities: Whether to read the propensities.
        attribute_fields: The columns that breakdowns read.
    """

    reward: pl.Expr
    first_position: int
    depth: int
    common_positions: Int32Array
    has_requests: bool
    has_propensities: bool
    attribute_fields: tuple[str, ...] = ()

    @property
    def key_roles(self) -> tuple[str, ...]:
        """The id roles that the event log has, beside the item."""
        return _REQUEST_KEY if self.has_requests else ("user",)


class SlotBatch(NamedTuple):
    """The slots of consecutive requests.

    Attributes:
        requests: The range of request indices.
        starts: Each request's first slot within the batch, shape `(request_count + 1,)`.
        item_codes: Shape `(slot_count,)`, as are the other arrays.
        positions: Counted from 0.
        rewards: 0 for a slot that is not a positive.
        propensities: Empty unless `SlotSpec.has_propensities`.
    """

    requests: slice
    starts: Int64Array
    item_codes: Int32Array
    positions: PositionArray
    rewards: FloatArray | NDArray[np.uint8]
    propensities: FloatArray


@dataclass(frozen=True, eq=False)
class LoggedRequests:
    """The requests of one shard and window. Request `r` has the slots `starts[r] : starts[r + 1]`.

    Attributes:
        queries: The user of each request.
        keys: By id role, the key of each request, shape `(request_count,)`.
        starts: Shape `(request_count + 1,)`.
        batches: All slots, in the order of their requests.
        attributes: The `SlotSpec.attribute_fields` of each slot.
    """

    queries: Queries
    keys: dict[str, Int64Array]
    starts: Int64Array
    batches: list[SlotBatch]
    attributes: pl.DataFrame

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def slot_count(self) -> int:
        """The number of slots of all requests."""
        return int(self.starts[-1])


def build_candidate_filter(window: Window, *, has_requests: bool) -> pl.Expr:
    """Return the predicate for the rows that may belong to a request that starts in `window`."""
    return is_between(window.start, window.end and window.end + _MAX_REQUEST_DURATION * has_requests)


def read_logged_requests(shard: Shard, spec: SlotSpec, window: Window) -> LoggedRequests:
    """Read the requests whose earliest row is in `window`, with all their slots."""
    runs = _read_runs(shard, spec, window)
    starts = sizes_to_starts(runs.sizes)
    slots = runs.slots
    keys = runs.keys
    if spec.has_requests:
        selected_runs, first_runs = _group_runs_by_request(runs, window)
        if not np.array_equal(selected_runs, np.arange(len(runs.sizes))):
            _, slot_indices = expand_ranges(starts[selected_runs], starts[selected_runs + 1])
            slots = slots[slot_indices]
            starts = sizes_to_starts(runs.sizes[selected_runs])
        starts = starts[first_runs]
        request_runs = selected_runs[first_runs[:-1]]
        keys = {role: keys.pop(role)[request_runs] for role in spec.key_roles}

    return LoggedRequests(
        queries=Queries(_REQUEST_KEY, KeyEncoder(), keys["user"], np.zeros(0, np.int64), {}),
        keys=keys,
        starts=starts,
        batches=list(_split_into_batches(slots, starts)),
        attributes=slots.select(pl.selectors.by_name(spec.attribute_fields)),
    )


class _Runs(NamedTuple):
    """Slots in runs of consecutive rows of one request.

    Attributes:
        sizes: The number of slots in each run, shape `(run_count,)`.
        keys: Each run's key of each of `SlotSpec.key_roles` and, if a window selects requests, its earliest `time`.
        slots: The `item` code, `position`, `reward` and attribute fields of each slot, and its `propensity` if needed.
    """

    sizes: Int64Array
    keys: dict[str, Int64Array]
    slots: pl.DataFrame


def _read_runs(shard: Shard, spec: SlotSpec, window: Window) -> _Runs:
    """Read the rows of the requests that may start in `window`, in batches and on all cores."""
    # Not strict, because only the rows from the start of the window on were validated.
    position = pl.col("rank").cast(pl.Int32, strict=False) - spec.first_position
    columns = {
        "position": position.cast(pl.UInt8 if spec.depth <= 2**8 else pl.UInt32, wrap_numerical=True).fill_null(0),
        "reward": spec.reward,
        **{field: pl.selectors.by_name(field).as_expr() for field in spec.attribute_fields},
    }
    if spec.has_propensities:
        columns["propensity"] = pl.col("propensity").cast(pl.Float64)
    key_columns = [*spec.key_roles, "item"]
    if spec.has_requests and window.is_bounded:
        key_columns.append("time")
        window = replace(window, start=window.start and window.start - _MAX_REQUEST_DURATION)
    rows = shard.frames["events"].filter(build_candidate_filter(window, has_requests=spec.has_requests))
    rows = rows.select(*shard.build_key_columns("events", key_columns), **columns)
    encode_batch = partial(_encode_batch, shard, spec, list(columns))
    guard = shard.memory_guard
    # The slots are copied if the rows of a request are not adjacent.
    guarded_encode = guard.guard_results(
        encode_batch, lambda runs: guard.query_bytes * len(runs.sizes) + runs.slots.estimated_size()
    )
    batches = map_in_threads(guarded_encode, rows.collect_batches()) or [encode_batch(rows.clear().collect())]
    sizes, keys, slots = zip(*batches, strict=True)
    all_keys = {role: np.concatenate([batch_keys.pop(role) for batch_keys in keys]) for role in list(keys[0])}
    return _Runs(np.concatenate(sizes), all_keys, pl.concat(slots, how="vertical_relaxed"))


def _encode_batch(shard: Shard, spec: SlotSpec, slot_columns: list[str], batch: pl.DataFrame) -> _Runs:
    """Return the runs of a batch, without the rows that lack an id."""
    run_starts, _ = shard.find_key_runs("events", batch, spec.key_roles) if spec.has_requests else (None, None)
    if run_starts is None:
        run_starts = np.arange(batch.height + 1)
    sizes = np.diff(run_starts)
    keys = {role: shard.encode_role("events", batch, role, run_starts[:-1]) for role in spec.key_roles}
    item_keys = shard.encode_role("events", batch, "item")
    is_keyless = combine_keys(list(keys.values())) == NO_KEY
    lacks_item = item_keys == PADDING
    if is_keyless.any() or lacks_item.any():
        return _encode_batch(shard, spec, slot_columns, batch.filter(~(np.repeat(is_keyless, sizes) | lacks_item)))
    if "time" in batch:
        keys["time"] = np.minimum.reduceat(shard.encode_role("events", batch, "time"), run_starts[:-1])
    slots = {name: batch.get_column(name) for name in slot_columns}
    slots |= {"item": pl.Series(shard.get_item_codes(item_keys)), "reward": _narrow_rewards(slots["reward"])}
    return _Runs(sizes, keys, pl.DataFrame(slots))


def _narrow_rewards(rewards: pl.Series) -> pl.Series:
    """Return `rewards` as bytes if that keeps every value, as it does for clicks."""
    values = rewards.to_numpy()
    with np.errstate(invalid="ignore"):
        narrow_values = values.astype(np.uint8)
    return pl.Series(rewards.name, narrow_values) if np.array_equal(narrow_values, values) else rewards


def _group_runs_by_request(runs: _Runs, window: Window) -> tuple[Int64Array, Int64Array]:
    """Return the runs of the requests that start in `window`, sorted by request, and each request's start in them."""
    keys = combine_keys([runs.keys[role] for role in _REQUEST_KEY])
    first_runs = find_run_starts(keys)
    sorted_keys = keys[first_runs[:-1]]
    sorted_keys.sort()
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        # Each request's runs are adjacent, which sorting shows in less time than a hash table takes to build.
        sorted_runs = np.arange(len(keys))
    else:
        encoder = KeyEncoder()
        request_indices = encoder.add_keys(keys)
        first_runs, sorted_runs = sort_by_group(request_indices, len(encoder))
    if "time" not in runs.keys:
        return sorted_runs, first_runs
    timestamps = np.minimum.reduceat(runs.keys["time"][sorted_runs], first_runs[:-1])
    is_inside = find_timestamps_inside(timestamps, window)
    run_counts = np.diff(first_runs)
    return sorted_runs[np.repeat(is_inside, run_counts)], sizes_to_starts(run_counts[is_inside])


def _split_into_batches(slots: pl.DataFrame, starts: Int64Array) -> Iterator[SlotBatch]:
    """Yield batches of entire requests. One that spans two chunks is a batch, so that the others need no copy."""
    chunk_starts = sizes_to_starts(np.array(slots["item"].chunk_lengths()))
    offsets = [offset for start, end in pairwise(chunk_starts) for offset in range(start, end, _SLOTS_PER_BATCH)]
    offsets.append(slots.height)
    boundaries = np.union1d(np.searchsorted(starts, offsets, "left"), np.searchsorted(starts, offsets, "right") - 1)
    for first, end in pairwise(boundaries.tolist()):
        rows = slots.slice(starts[first], starts[end] - starts[first])
        yield SlotBatch(
            requests=slice(first, end),
            starts=starts[first : end + 1] - starts[first],
            item_codes=rows["item"].to_numpy(),
            positions=rows["position"].to_numpy(),
            rewards=rows["reward"].to_numpy(),
            propensities=rows["propensity"].to_numpy() if "propensity" in rows else np.zeros(0),
        )


@kernel
def classify_position_faults(starts: Int64Array, positions: PositionArray, depth: int) -> tuple[Int64Array, int]:
    """Find the requests whose positions are not a permutation of 0 to their slot count minus 1.

    Args:
        starts: Each request's first slot, shape `(request_count + 1,)`.
        positions: Each slot's position, below `depth`, shape `(slot_count,)`.
        depth: The number of positions.

    Returns:
        The indices of the requests that repeat a position, and the number of other requests that skip one.
    """
    last_request = np.full(depth, -1)
    repeating_requests = np.empty(len(starts) - 1, np.int64)
    repeating_count = 0
    skipping_count = 0
    for request in range(len(starts) - 1):
        request_positions = positions[starts[request] : starts[request + 1]]
        has_repeat = False
        has_gap = False
        for position in request_positions:
            has_repeat |= last_request[np.uint64(position)] == request
            has_gap |= position >= len(request_positions)
            last_request[np.uint64(position)] = request
        repeating_requests[repeating_count] = request
        repeating_count += has_repeat
        skipping_count += has_gap and not has_repeat
    return repeating_requests[:repeating_count], skipping_count
