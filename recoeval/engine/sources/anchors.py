"""The sources of an item-to-item job, in which many queries share a list and many share their ground-truth pairs."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple, override

import numpy as np

from recoeval import limits
from recoeval.compiled import PREFETCH_DISTANCE, Int32Array, Int64Array, OutputArray, kernel, prefetch_element
from recoeval.engine.groups import build_distinct_pairs, expand_ranges, find_run_starts, get_chunk_arrays
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.scan.match_kernel import DOUBLED_TIED_POSITION, MATCH_COLUMN_COUNT, PAIR, POSITION, QUERY
from recoeval.engine.scan.matches import Matches, ScanCounts, Slots
from recoeval.engine.scan.scanner import Scanner
from recoeval.engine.shard import Shard
from recoeval.engine.sources.base import MatchContext, RecommendationSource
from recoeval.engine.sources.table import TableSource
from recoeval.engine.threads import map_in_threads
from recoeval.errors import UsageError
from recoeval.inputs.opening.anchors import ANCHOR_KEY

_SLOTS_PER_CHUNK = 500_000


@dataclass(frozen=True)
class _ReplicatedScanCounts(ScanCounts):
    """The counts of a table that every shard scans in full, so that only the matches add up."""

    @override
    def __add__(self, other: ScanCounts) -> ScanCounts:
        return replace(self, match_count=self.match_count + other.match_count)


class AnchorLists(NamedTuple):
    """All lists of an item-to-item table, ordered and without their anchors.

    Attributes:
        anchor_codes: The item code of each list's anchor, shape `(list_count,)`.
        starts: The offset of each list's slots, shape `(list_count + 1,)`.
        codes: The item code of each slot, shape `(slot_count,)`.
        doubled_tied_positions: Twice the mean position of each slot's tie group, of the same shape.
        counts: The counts of the scan.
        item_keys: The distinct keys in the table's item column.
    """

    anchor_codes: Int32Array
    starts: Int64Array
    codes: Int32Array
    doubled_tied_positions: Int32Array
    counts: ScanCounts
    item_keys: Int64Array


@dataclass(frozen=True)
class AnchorTableSource(TableSource):
    """One model's rows in a table that has a list for each anchor item."""

    def read_lists(self, shard: Shard) -> AnchorLists:
        """Return the ordered lists. Concurrent shards read them only once."""
        return shard.shared_results.get_or_compute(self, partial(self._scan_lists, shard))

    def _scan_lists(self, shard: Shard) -> AnchorLists:
        """Order the lists by matching the table against itself, so that the scan's rules for ties and repeats apply."""
        rows = shard.read_encoded(self.table.table_key, shard.scan_raw(self.table), [*ANCHOR_KEY, "item"], {})
        anchors, items = KeyEncoder(), KeyEncoder()
        list_indices = anchors.add_keys(rows["anchor"].to_numpy())
        pairs, _ = build_distinct_pairs(list_indices, get_chunk_arrays(rows["item"]), len(anchors), numbered=False)
        matches = Scanner(shard, anchors, pairs, np.zeros(0, np.int64)).match_table(
            self.table, ANCHOR_KEY, read_scores=self.reads_scores, drop_self=True, items=items
        )
        anchor_keys = shard.id_encoders["item"].encode_canonical(shard.id_encoders["anchor"].decode_keys(anchors.keys))
        self_count = int(np.count_nonzero(pairs.items == anchor_keys[pairs.compute_group_indices()]))
        starts = find_run_starts(matches.rows[:, QUERY])
        return AnchorLists(
            anchor_codes=shard.get_item_codes(anchor_keys[matches.rows[starts[:-1], QUERY]]),
            starts=starts,
            codes=shard.get_item_codes(pairs.items[matches.rows[:, PAIR]]),
            doubled_tied_positions=matches.rows[:, DOUBLED_TIED_POSITION].astype(np.int32),
            counts=replace(matches.counts, lists_with_anchor=self_count),
            item_keys=items.keys,
        )

    @override
    def find_matches(self, context: MatchContext) -> Matches:
        shard, pairs, anchors = context.shard, context.ground_truth.pairs, context.ground_truth.anchors
        if anchors is None:
            # `check` has no events, and takes each list as a query of its own.
            return super().find_matches(context)
        lists = self.read_lists(shard)
        if context.item_collector is not None:
            context.item_collector.add_keys(lists.item_keys)
        pair_codes = shard.get_item_codes(pairs.items)
        lengths_by_code, starts_by_code = np.zeros((2, shard.item_count), np.int64)
        lengths_by_code[lists.anchor_codes] = np.diff(lists.starts)
        starts_by_code[lists.anchor_codes] = lists.starts[:-1]
        anchor_codes = pair_codes[anchors.pair_indices]
        list_lengths = lengths_by_code[anchor_codes]
        max_list_length = int(lengths_by_code.max(initial=0))
        chunk_size = max(1, _SLOTS_PER_CHUNK // max(1, max_list_length))

        def match_queries(first_query: int) -> Int64Array:
            queries = slice(first_query, first_query + chunk_size)
            rows = np.empty((int(list_lengths[queries].sum()), MATCH_COLUMN_COUNT), np.int64)
            match_count = _match_shared_lists(
                first_query,
                anchors.group_indices[queries],
                starts_by_code[anchor_codes[queries]],
                list_lengths[queries],
                lists.codes,
                lists.doubled_tied_positions,
                pairs.starts,
                pair_codes,
                np.full(len(lengths_by_code), -1, np.int32),
                rows,
            )
            return rows[:match_count].copy()

        rows = np.concatenate(map_in_threads(match_queries, range(0, max(1, len(list_lengths)), chunk_size)))
        counts = {field.name: getattr(lists.counts, field.name) for field in fields(ScanCounts)}
        slots = Slots(starts_by_code[:0], lists.codes[:0])
        if len(context.slot_depths):
            slots = Slots(starts_by_code[anchor_codes], lists.codes)
        return Matches(
            list_lengths=list_lengths,
            rows=rows,
            slots=slots,
            counts=replace(_ReplicatedScanCounts(**counts), match_count=len(rows)),
            max_list_length=max_list_length,
        )


@kernel
def _match_shared_lists(
    first_query: int,
    group_indices: Int64Array,
    list_starts: Int64Array,
    list_lengths: Int64Array,
    codes: Int32Array,
    doubled_tied_positions: Int32Array,
    pair_starts: Int64Array,
    pair_codes: Int32Array,
    pairs_by_code: OutputArray,
    rows: OutputArray,
) -> int:
    """Look up each slot of each query's list in a table of its group's pairs, and return the number of matches.

    The table is filled once per group and never cleared: the entries of earlier groups are below the group's first
    pair, and so count as empty. The cost is the number of pairs plus the number of slots.

    Args:
        first_query: The index of the first query.
        group_indices: Each query's group, ascending, shape `(query_count,)`.
        list_starts: The offset of each query's list in `codes`, of the same shape.
        list_lengths: The length of each query's list, of the same shape.
        codes: `AnchorLists.codes`.
        doubled_tied_positions: `AnchorLists.doubled_tied_positions`.
        pair_starts: Each group's first pair, shape `(group_count + 1,)`.
        pair_codes: The item code of each pair, shape `(pair_count,)`.
        pairs_by_code: The table, filled with -1, shape `(item_count,)`.
        rows: Receives the matches, as in `Matches.rows`. It has a row for every slot.
    """
    match_count = 0
    group = -1
    first_pair = 0
    unsigned_codes = codes.view(np.uint32)
    for query in range(len(group_indices)):
        upcoming_start = list_starts[min(query + PREFETCH_DISTANCE, len(list_starts) - 1)]
        prefetch_element(codes, upcoming_start)
        prefetch_element(doubled_tied_positions, upcoming_start)
        if group_indices[query] != group:
            group = group_indices[query]
            first_pair = pair_starts[group]
            for group_pair in range(first_pair, pair_starts[group + 1]):
                pairs_by_code[pair_codes[group_pair]] = group_pair
        list_codes = unsigned_codes[list_starts[query] : list_starts[query] + list_lengths[query]]
        for slot in range(len(list_codes)):
            pair = pairs_by_code[list_codes[slot]]
            if pair >= first_pair:
                rows[match_count, QUERY] = first_query + query
                rows[match_count, PAIR] = pair
                rows[match_count, POSITION] = slot + 1
                rows[match_count, DOUBLED_TIED_POSITION] = doubled_tied_positions[list_starts[query] + slot]
                match_count += 1
    return match_count


def find_group_matches(source: RecommendationSource, context: MatchContext) -> Matches:
    """Give every anchor the list that `source` has for its group, such as the most popular items.

    Only the matches up to `context.match_depth` are copied to each anchor, which bounds those of a large basket.
    """
    anchors, groups = context.ground_truth.anchors, context.ground_truth.get_groups()
    assert anchors is not None
    slot_queries = np.flatnonzero(context.slot_depths)
    slot_depths = np.zeros(len(groups) if len(context.slot_depths) else 0, np.int64)
    # The anchor and the seen items will be dropped, and the slots below them move up.
    np.maximum.at(slot_depths, anchors.group_indices[slot_queries], context.slot_depths[slot_queries] + 1)
    matches = source.find_matches(replace(context, ground_truth=groups, slot_depths=slot_depths))
    max_positions = np.full(len(groups), context.match_depth + 1)
    if len(context.labels.is_seen):
        max_positions += groups.count_by_query(context.labels.is_seen)
    rows = matches.rows[matches.rows[:, POSITION] <= max_positions[matches.rows[:, QUERY]]]

    starts, ends = np.zeros((2, len(groups)), np.int64)
    run_starts = find_run_starts(rows[:, QUERY])
    starts[rows[run_starts[:-1], QUERY]] = run_starts[:-1]
    ends[rows[run_starts[:-1], QUERY]] = run_starts[1:]
    if (ends - starts) @ np.diff(anchors.group_starts) > limits.MAX_ANCHOR_MATCHES:
        raise UsageError(
            f"On these baskets, `--add-baseline {context.model}` would have more matches than the limit of "
            f"{limits.MAX_ANCHOR_MATCHES:,}. Use a smaller `--k`, and no metric of entire lists, such as auc."
        )
    query_indices, row_indices = expand_ranges(starts[anchors.group_indices], ends[anchors.group_indices])
    rows = rows[row_indices]
    rows[:, QUERY] = query_indices
    return replace(
        matches,
        list_lengths=matches.list_lengths[anchors.group_indices],
        rows=rows,
        slots=Slots(matches.slots.starts[anchors.group_indices[: len(context.slot_depths)]], matches.slots.codes),
        depth=context.match_depth,
    )
