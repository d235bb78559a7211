"""Finds the slots that cannot be hits, because their item ids are not of the kind that the event log has.

An unknown id alone shows nothing, since a small event log lacks most of the catalogue. A slot is unmatchable if no
known id has its format, if it repeats an unknown id of its list, as padding does, or if its entire list is unknown
although the model's other lists make that improbable.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from recoeval.compiled import BoolArray, Int64Array
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.shard import Shard
from recoeval.engine.slots import compute_positions, sum_by_list
from recoeval.engine.window_hits import Hits, WindowHits

# A list's items may all be unknown by chance with at most this probability.
_MAX_CHANCE_PROBABILITY = 0.01
# The items of this many ground-truth pairs show for most jobs that the sampled lists are known.
_MAX_PAIRS_TO_SEARCH = 2_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def select_sample_queries(query_count: int, sample_size: int) -> Int64Array:
    """Return up to `sample_size` ascending query indices, evenly spread but without a period that ids could share."""
    if query_count <= sample_size:
        return np.arange(query_count)
    return np.unique((np.arange(sample_size) * _GOLDEN_RATIO % 1 * query_count).astype(np.int64))


def sample_slots(
    shard: Shard, hits: WindowHits, query_indices: Int64Array, depth: int, pair_items: Int64Array
) -> pl.DataFrame:
    """Return the `position` and `item` of the first `depth` slots of these queries' lists, in list order.

    `is_known` marks the items among the first keys of `pair_items`. The event log may have the others too.
    """
    chunk = hits.get_top_slots(query_indices, depth)
    item_ids = shard.decode_item_codes(chunk.codes)
    sampled_items = KeyEncoder()
    item_indices = sampled_items.add_keys(shard.id_encoders["item"].encode_canonical(item_ids))
    # The last element is for the index -1 of an item that is not sampled.
    is_known = np.zeros(len(sampled_items) + 1, np.bool_)
    is_known[sampled_items.find_indices(pair_items[:_MAX_PAIRS_TO_SEARCH])] = True
    return pl.DataFrame({"position": compute_positions(chunk), "item": item_ids, "is_known": is_known[item_indices]})


def compute_id_formats(item_ids: pl.Series) -> pl.Series:
    """Return the format of each id: the classes of characters that it has, and its first other character."""
    if item_ids.dtype != pl.String:
        return pl.repeat("", len(item_ids), eager=True)
    item = pl.first()
    class_flags = (item.str.contains(pattern) for pattern in (r"\p{N}", r"\p{Ll}", r"\p{Lu}"))
    other_character = item.str.extract(r"[^\p{L}\p{N}]", 0)
    return item_ids.to_frame().select(pl.concat_str(*class_flags, other_character, ignore_nulls=True)).to_series()


def has_unknown_format(item_ids: pl.Series, known_formats: pl.Series) -> BoolArray:
    """Return whether the format of each id is absent from `known_formats`."""
    return ~compute_id_formats(item_ids).is_in(known_formats.implode()).to_numpy()


def count_by_list(starts: Int64Array, is_counted: BoolArray) -> Int64Array:
    """Return each list's number of counted slots, shape `(list_count,)`."""
    return sum_by_list(starts, is_counted.astype(np.float64)).astype(np.int64)


def estimate_min_unknown_length(starts: Int64Array, items: pl.Series, is_known: BoolArray) -> float:
    """Return the length from which a list of unknown items is improbable, judging by the lists with a known item."""
    known_counts = count_by_list(starts, is_known)
    has_known = known_counts > 0
    # One known item of each list is left out, since the list was selected for having it. One unknown slot is added, so
    # that a few lists cannot give a share of 1.
    known_share = (known_counts[has_known] - 1).sum() / ((np.diff(starts)[has_known] - 1).sum() + 1)
    # The same few items in every list are no more evidence than one list of them.
    known_share = min(known_share, 1 - 1 / max(1, items.filter(is_known).n_unique()))
    return float(np.log(_MAX_CHANCE_PROBABILITY) / np.log1p(-known_share)) if known_share else np.inf


def find_unmatchable_slots(
    starts: Int64Array, items: pl.Series, is_known: BoolArray, is_unknown_format: BoolArray, min_unknown_length: float
) -> BoolArray:
    """Return whether each slot is unmatchable. An unknown list needs at least `min_unknown_length` slots for that.

    `starts` delimits the lists, shape `(list_count + 1,)`. The ids or codes in `items`, the masks and the result have
    shape `(slot_count,)`.
    """
    lengths = np.diff(starts)
    is_unknown_list = (count_by_list(starts, is_known) == 0) & (lengths >= min_unknown_length)
    is_unmatchable: BoolArray = is_unknown_format | np.repeat(is_unknown_list, lengths)
    unknown_slots = np.flatnonzero(~is_known & ~is_unmatchable)
    rows = pl.DataFrame({"list": np.searchsorted(starts, unknown_slots, "right"), "item": items.gather(unknown_slots)})
    is_unmatchable[unknown_slots] = rows.is_duplicated().to_numpy()
    return is_unmatchable


class UnmatchableSlots(NamedTuple):
    """The unmatchable slots among the top slots of one model's lists."""

    # Delimits each query's slots, shape `(query_count + 1,)`.
    starts: Int64Array
    # Shape `(slot_count,)`.
    is_unmatchable: BoolArray
    # Each query's number of unmatchable slots, shape `(query_count,)`.
    counts: Int64Array

    @property
    def has_matchable_slot(self) -> BoolArray:
        """Whether each query has a slot that can be a hit, shape `(query_count,)`."""
        return self.counts < np.diff(self.starts)

    def remove_hits(self, hits: Hits) -> Hits:
        """Return another model's `hits` without those at the positions of these slots."""
        slot_indices = self.starts[hits.query_index] + hits.position - 1
        is_removed = slot_indices < self.starts[hits.query_index + 1]
        is_removed[is_removed] = self.is_unmatchable[slot_indices[is_removed]]
        return Hits(*(column[~is_removed] for column in hits))


@dataclass(frozen=True, eq=False)
class UnmatchableRule:
    """What all shards need to find the same unmatchable slots.

    Attributes:
        known_items: The canonical item ids of the events, the training table and `--items`.
        known_formats: Their distinct formats.
        min_unknown_lengths: For each model that has unmatchable slots, the result of `estimate_min_unknown_length`.
    """

    known_items: pl.Series
    known_formats: pl.Series
    min_unknown_lengths: Mapping[str, float]

    def find_slots(self, shard: Shard, model: str, hits: WindowHits, depth: int) -> UnmatchableSlots:
        """Apply the rule to the first `depth` slots of every list of `model`."""
        chunk = hits.get_top_slots(np.arange(len(hits.has_list)), depth)
        item_ids = shard.decode_item_codes()
        is_known = item_ids.is_in(self.known_items.implode()).to_numpy()[chunk.codes]
        # A hit makes its own item known. If that counted, lists of rare items would be kept only when they hit.
        is_top_hit = hits.hits.position <= depth
        hit_queries = hits.hits.query_index[is_top_hit]
        hit_slots = chunk.starts[hit_queries] + hits.hits.position[is_top_hit] - 1
        has_few_hits = 2 * np.bincount(hit_queries, minlength=len(hits.has_list)) < np.diff(chunk.starts)
        is_known[hit_slots[has_few_hits[hit_queries]]] = False
        is_unmatchable = find_unmatchable_slots(
            chunk.starts,
            pl.Series(chunk.codes),
            is_known,
            has_unknown_format(item_ids, self.known_formats)[chunk.codes],
            self.min_unknown_lengths[model],
        )
        return UnmatchableSlots(chunk.starts, is_unmatchable, count_by_list(chunk.starts, is_unmatchable))
