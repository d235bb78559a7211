"""Runs an item-to-item job as small shards in memory, several at a time.

Each event of such a job is a query, and the stages on queries use one core and many arrays. Small shards use all cores,
and reuse each other's memory. Only the event log has to be partitioned, since the lists belong to no user.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import override

import polars as pl

from recoeval.engine.runners.base import Runner
from recoeval.engine.runners.partition import add_shard_index, partition_by_shard
from recoeval.engine.shard import Shard
from recoeval.engine.threads import iter_in_threads, map_in_threads
from recoeval.inputs.formats.part import coalesce_frames
from recoeval.progress import ProgressCallback

_EVENTS_PER_SHARD = 800_000
# Every row is copied to its shard. That outweighs the gain if the window has too small a share of the rows.
_MAX_ROWS_PER_EVENT = 8
# A chunk of this size is partitioned within the CPU cache.
_CHUNK_BYTES = 2**22


def count_concurrent_shards(window_event_count: int, row_count: int) -> int:
    """Return the fastest number of shards for tables of `row_count` rows. It is 1 if partitioning does not pay."""
    is_worthwhile = row_count <= _MAX_ROWS_PER_EVENT * window_event_count
    return max(1, window_event_count // _EVENTS_PER_SHARD) if is_worthwhile else 1


class ConcurrentRunner(Runner):
    """Partitions the tables of `shard` that have a user column on construction. The shards share the other tables."""

    def __init__(self, shard: Shard, shard_count: int, progress: ProgressCallback) -> None:
        self.shard_count = shard_count
        self.id_rules = shard.id_rules
        self._progress = progress
        self._shard = shard
        # For each partitioned table, the rows of each shard.
        self._frames = {
            key: self._partition_rows(rows) for key, rows in shard.frames.items() if "user" in rows.collect_schema()
        }

    @override
    def map[T](self, function: Callable[[Shard], T], description: str, /) -> Iterator[T]:
        # The shards in progress allocate at the same time, so each requires the memory of all.
        concurrent_count = min(self.shard_count, pl.thread_pool_size())
        guard = replace(self._shard.memory_guard, query_bytes=concurrent_count * self._shard.memory_guard.query_bytes)

        def process_shard(index: int) -> T:
            frames = {key: shard_frames[index] for key, shard_frames in self._frames.items()}
            # A new subshard for each call, so that what it caches is freed.
            return function(self._shard.build_subshard(frames, guard))

        self._progress(description, 0, self.shard_count)
        for index, result in enumerate(iter_in_threads(process_shard, range(self.shard_count)), 1):
            self._progress(description, index, self.shard_count)
            yield result

    def _partition_rows(self, rows: pl.LazyFrame) -> list[pl.LazyFrame]:
        """Return the rows of each shard, in their original order."""
        chunks = coalesce_frames(add_shard_index(rows, self.shard_count).collect_batches(), _CHUNK_BYTES)
        guarded_partition = self._shard.memory_guard.guard_results(partition_by_shard, lambda _: 0)
        partitions = map_in_threads(guarded_partition, chunks)
        no_rows = pl.DataFrame(schema=rows.collect_schema())
        return [
            pl.concat([no_rows, *(chunk[index] for chunk in partitions if index in chunk)]).lazy()
            for index in range(self.shard_count)
        ]
