"""Target policies: for each logged slot, how much attention a model would have given to the slot's item.

Let q(i, j) be the model's probability of item i at position j. Without examination probabilities, the attention for a
slot with item i at position k is q(i, k). With the probabilities t, it is the sum of q(i, j) * t(j) over the positions
j that the request fills.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, override

import numpy as np
import polars as pl

from recoeval.compiled import (
    LIST_PREFETCH_DISTANCE,
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    OutputArray,
    kernel,
    prefetch_element,
)
from recoeval.engine.groups import Pairs, sort_by_group
from recoeval.engine.id_encoder import combine_keys
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.off_policy.logged_requests import LoggedRequests, PositionArray, SlotBatch, SlotSpec
from recoeval.engine.scan.batches import EMPTY_INT64, compute_sort_keys, narrow_to_64_bits
from recoeval.engine.scan.matches import Matches, ScanCounts
from recoeval.engine.scan.scanner import Scanner
from recoeval.engine.shard import ModelTable, Shard

# The item code of a slot that repeats an earlier item of its list.
_NO_ITEM = -1
ALL_SLOTS = slice(None)


class ListLookup(NamedTuple):
    """The lists that the logged requests need: `encoder` numbers their keys, and `indices` has each request's."""

    encoder: KeyEncoder
    indices: Int64Array

    @classmethod
    def from_requests(cls, requests: LoggedRequests, key_roles: tuple[str, ...]) -> ListLookup:
        """Return the lookup by `key_roles`. Without a role, every request has the key 0."""
        encoder = KeyEncoder()
        keys = [requests.keys[role] for role in key_roles] or [np.zeros(len(requests), np.int64)]
        return cls(encoder, encoder.add_keys(combine_keys(keys)))


class Attention(NamedTuple):
    """A model's attention for some slots of a batch. It is 0 for the others.

    Attributes:
        slots: The ascending indices of those slots within the batch, or `ALL_SLOTS`.
        starts: Each request's first index in `slots`, shape `(request_count + 1,)`.
        values: The attention for each of `slots`.
        shown_count: With examination probabilities, the expected number of the model's slots whose item was logged.
    """

    slots: Int64Array | slice
    starts: Int64Array
    values: FloatArray
    shown_count: float


@dataclass(frozen=True, eq=False)
class MatchedPolicy(ABC):
    """One model's lists for the requests of one shard.

    Attributes:
        list_indices: Each request's list, shape `(request_count,)`.
        has_list: Whether the model has each list, shape `(list_count,)`.
    """

    list_indices: Int64Array
    has_list: BoolArray
    scan_counts: ScanCounts = field(default_factory=ScanCounts, kw_only=True)
    # The slots that repeat an earlier item of their list, and so earn nothing.
    repeated_slot_count: int = field(default=0, kw_only=True)

    @abstractmethod
    def compute_attention(
        self, batch: SlotBatch, common_positions: PositionArray, examination: FloatArray
    ) -> Attention:
        """Return the attention for `batch`. `examination` is empty if it is unknown. See `SlotSpec` for the rest."""


@dataclass(frozen=True)
class Policy(ABC):
    """One model's rows, whose lists are keyed by `key_roles`. With no role, one list serves every request."""

    table: ModelTable
    key_roles: tuple[str, ...]

    @abstractmethod
    def match_requests(self, shard: Shard, lookup: ListLookup, spec: SlotSpec) -> MatchedPolicy:
        """Read the lists in `lookup`."""


@dataclass(frozen=True)
class RankedPolicy(Policy):
    """A deterministic model. Its lists follow the scan's rules for order, ties and duplicate rows."""

    @override
    def match_requests(self, shard: Shard, lookup: ListLookup, spec: SlotSpec) -> MatchedPolicy:
        list_count = len(lookup.encoder)
        no_pairs = Pairs(np.zeros(list_count + 1, np.int64), EMPTY_INT64)
        scanner = Scanner(shard, lookup.encoder, no_pairs, np.full(list_count, spec.depth))
        matches = scanner.match_table(self.table, self.key_roles) if self.key_roles else self._match_only_list(scanner)
        starts, item_codes = matches.slots
        lengths = np.minimum(matches.list_lengths, spec.depth)
        repeated_slot_count = _remove_repeats(starts, lengths, shard.item_count, item_codes)
        return _MatchedLists(
            lookup.indices,
            lengths > 0,
            starts,
            lengths,
            item_codes,
            scan_counts=matches.counts,
            repeated_slot_count=repeated_slot_count,
        )

    def _match_only_list(self, scanner: Scanner) -> Matches:
        rows = scanner.shard.scan_raw(self.table)
        schema = rows.collect_schema()
        order_role = next((role for role in ("rank", "score") if role in schema), None)
        columns = {"order": narrow_to_64_bits(pl.col(order_role), schema[order_role])} if order_role else {}
        slots = scanner.shard.read_encoded(self.table.table_key, rows, ["item"], columns)
        order = compute_sort_keys(slots["order"], descending=order_role == "score") if order_role else EMPTY_INT64
        starts = np.array([0, slots.height])
        return scanner.match_lists(np.zeros(1, np.int64), starts, slots["item"].to_numpy(), order)


@dataclass(frozen=True, eq=False)
class _MatchedLists(MatchedPolicy):
    """List `l` has the items `item_codes[starts[l] : starts[l] + lengths[l]]`."""

    starts: Int64Array
    lengths: Int64Array
    item_codes: Int32Array

    @override
    def compute_attention(
        self, batch: SlotBatch, common_positions: PositionArray, examination: FloatArray
    ) -> Attention:
        slots = np.empty(len(batch.positions), np.int64)
        starts = np.zeros(len(batch.starts), np.int64)
        values = np.empty(len(batch.positions))
        _compute_list_attention(
            batch.starts,
            batch.item_codes,
            batch.positions,
            common_positions,
            examination,
            self.list_indices[batch.requests],
            self.starts,
            self.lengths,
            self.item_codes,
            slots,
            starts,
            values,
        )
        match_count = int(starts[-1])
        return Attention(slots[:match_count], starts, values[:match_count], match_count)


@dataclass(frozen=True)
class StochasticPolicy(Policy):
    """A model with a probability for each item at each position. Its positions start at `first_position`."""

    first_position: int

    @override
    def match_requests(self, shard: Shard, lookup: ListLookup, spec: SlotSpec) -> MatchedPolicy:
        position = pl.col("rank").cast(pl.Int32) - self.first_position
        rows = shard.scan_raw(self.table).filter(position < spec.depth)
        columns = {"position": position, "probability": pl.col("probability").cast(pl.Float64)}
        entries = shard.read_encoded(self.table.table_key, rows, [*self.key_roles, "item"], columns)
        list_keys = [entries[role].to_numpy() for role in self.key_roles] or [np.zeros(entries.height, np.int64)]
        list_indices = lookup.encoder.find_indices(combine_keys(list_keys))
        entries = entries.filter(list_indices >= 0)
        list_indices = list_indices[list_indices >= 0]

        pair_encoder = KeyEncoder()
        pair_keys = _pack_pairs(list_indices, shard.get_item_codes(entries["item"].to_numpy()))
        pair_indices = pair_encoder.add_keys(pair_keys)
        starts, sorted_entries = sort_by_group(pair_indices, len(pair_encoder))
        return _MatchedDistributions(
            lookup.indices,
            np.bincount(list_indices, minlength=len(lookup.encoder)) > 0,
            pair_encoder,
            starts,
            entries["position"].to_numpy()[sorted_entries],
            entries["probability"].to_numpy()[sorted_entries],
        )


@dataclass(frozen=True, eq=False)
class _MatchedDistributions(MatchedPolicy):
    """The (list, item) pair `p` of `pair_encoder` has the entries `starts[p] : starts[p + 1]` of the last arrays."""

    pair_encoder: KeyEncoder
    starts: Int64Array
    positions: Int32Array
    probabilities: FloatArray

    @override
    def compute_attention(
        self, batch: SlotBatch, common_positions: PositionArray, examination: FloatArray
    ) -> Attention:
        list_indices = np.repeat(self.list_indices[batch.requests], np.diff(batch.starts))
        values = np.zeros(len(batch.positions))
        shown_count = _compute_distribution_attention(
            batch.starts,
            self.pair_encoder.find_indices(_pack_pairs(list_indices, batch.item_codes)),
            batch.positions,
            common_positions,
            examination,
            self.starts,
            self.positions,
            self.probabilities,
            values,
        )
        return Attention(ALL_SLOTS, batch.starts, values, shown_count)


def _pack_pairs(list_indices: Int64Array, item_codes: Int32Array) -> Int64Array:
    return list_indices << 32 | item_codes


@kernel
def _remove_repeats(starts: Int64Array, lengths: Int64Array, item_count: int, item_codes: OutputArray) -> int:
    """Replace each item that occurs earlier in its list with `_NO_ITEM`, and return the number of replacements."""
    last_list = np.full(item_count, -1, np.int32)
    repeat_count = 0
    for list_index in range(len(starts)):
        list_items = item_codes[starts[list_index] : starts[list_index] + lengths[list_index]]
        for slot in range(len(list_items)):
            item = np.uint64(list_items[slot])
            if last_list[item] == list_index:
                list_items[slot] = _NO_ITEM
                repeat_count += 1
            last_list[item] = list_index
    return repeat_count


@kernel
def _compute_list_attention(
    starts: Int64Array,
    item_codes: Int32Array,
    positions: PositionArray,
    common_positions: PositionArray,
    examination: FloatArray,
    list_indices: Int64Array,
    list_starts: Int64Array,
    list_lengths: Int64Array,
    list_item_codes: Int32Array,
    matched_slots: OutputArray,
    match_starts: OutputArray,
    attention: OutputArray,
) -> None:
    """Write the first three fields of a deterministic model's `Attention` to the last three arguments.

    The first three arguments are those of a `SlotBatch`. `list_indices`, shape `(request_count,)`, selects from the
    next three, which are those of `_MatchedLists`. `matched_slots` and `attention` have shape `(slot_count,)`.
    """
    match_count = np.uint64(0)
    for request in range(len(list_indices)):
        if request + 2 * LIST_PREFETCH_DISTANCE < len(list_indices):
            prefetch_element(list_starts, list_indices[request + 2 * LIST_PREFETCH_DISTANCE])
            prefetch_element(list_lengths, list_indices[request + 2 * LIST_PREFETCH_DISTANCE])
            upcoming_list = list_indices[request + LIST_PREFETCH_DISTANCE]
            prefetch_element(list_item_codes, list_starts[upcoming_list])
            prefetch_element(list_item_codes, list_starts[upcoming_list] + list_lengths[upcoming_list] - 1)
        list_start = np.uint64(list_starts[list_indices[request]])
        list_length = list_lengths[list_indices[request]]
        for slot in range(np.uint64(starts[request]), np.uint64(starts[request + 1])):
            value = 0.0
            if len(examination) == 0:
                position = positions[slot]
                if position < list_length:
                    value = list_item_codes[list_start + np.uint64(position)] == item_codes[slot]
            else:
                logged_positions = positions[starts[request] : starts[request + 1]]
                for position in common_positions if len(common_positions) else logged_positions:
                    if position < list_length and list_item_codes[list_start + np.uint64(position)] == item_codes[slot]:
                        value = examination[np.uint64(position)]
            # Written unconditionally, and kept only if it matches, which avoids a branch.
            matched_slots[match_count] = slot
            attention[match_count] = value
            match_count += np.uint64(value > 0)
        match_starts[request + 1] = match_count


@kernel
def _compute_distribution_attention(
    starts: Int64Array,
    pair_indices: Int64Array,
    positions: PositionArray,
    common_positions: PositionArray,
    examination: FloatArray,
    entry_starts: Int64Array,
    entry_positions: Int32Array,
    entry_probabilities: FloatArray,
    attention: OutputArray,
) -> float:
    """Write the attention of a stochastic model, and return `Attention.shown_count`.

    `starts` and `positions` are those of a `SlotBatch`. `pair_indices`, shape `(slot_count,)`, has each slot's group in
    `entry_starts`, or -1 if the model never shows its item. `attention` is zeroed, shape `(slot_count,)`.
    """
    shown_count = 0.0
    for request in range(len(starts) - 1):
        logged_positions = positions[starts[request] : starts[request + 1]]
        filled_positions = common_positions if len(common_positions) else logged_positions
        for slot in range(starts[request], starts[request + 1]):
            pair = pair_indices[slot]
            if pair < 0:
                continue
            for entry in range(entry_starts[pair], entry_starts[pair + 1]):
                if len(examination) == 0:
                    attention[slot] += entry_probabilities[entry] * (entry_positions[entry] == positions[slot])
                    continue
                for position in filled_positions:
                    if position == entry_positions[entry]:
                        attention[slot] += entry_probabilities[entry] * examination[position]
                        shown_count += entry_probabilities[entry]
    return shown_count
