"""Runs a job that exceeds memory, one shard of users at a time.

A table is partitioned into temporary files, unless reading it once for each shard takes less time.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import override

import polars as pl

from recoeval.allocator import release_free_memory
from recoeval.engine.memory_guard import UNLIMITED, MemoryGuard
from recoeval.engine.runners.base import Runner
from recoeval.engine.runners.bounded_reading import iter_slices, scan_in_slices
from recoeval.engine.runners.partition import add_shard_index, filter_shard, partition_by_shard
from recoeval.engine.shard import Shard
from recoeval.engine.threads import map_in_threads
from recoeval.inputs.formats.part import coalesce_frames, concat_lazily
from recoeval.inputs.tables import Table
from recoeval.progress import ProgressCallback
from recoeval.storage.atomic_writes import wrap_write_errors
from recoeval.storage.redaction import is_url

# Partitioning a columnar file takes about as long as this many filtered reads of it.
MAX_FILTERED_READS = 6
_WRITER_THREAD_COUNT = 2
# Each writer has one chunk in progress and one waiting, and the reader fills another.
_CHUNKS_PER_BUFFER = 2 * _WRITER_THREAD_COUNT + 1
# A larger chunk would make fewer files, but no longer fit in the CPU cache.
_MAX_CHUNK_BYTES = 2**24
_WRITE_ADVICE = "Free some space there, or point TMPDIR at a larger disk."


class ShardedRunner(Runner):
    """Partitions `tables` into files under `directory` on construction, buffering at most `buffer_bytes` of rows."""

    def __init__(
        self,
        tables: list[Table],
        shard_count: int,
        buffer_bytes: int,
        directory: Path,
        progress: ProgressCallback,
        guard: MemoryGuard,
    ) -> None:
        self._guard = guard
        self.shard_count = shard_count
        self._buffer_bytes = buffer_bytes
        self._directory = directory
        self._progress = progress
        self._file_numbers = count()
        # For each table, the rows of each shard.
        self._frames: dict[str, list[pl.LazyFrame]] = {}
        self._whole_frames: dict[str, pl.LazyFrame] = {}
        for index, table in enumerate(tables):
            if is_filtered(table, shard_count):
                rows = self._whole_frames[table.key] = scan_in_slices(table, buffer_bytes)
                self._frames[table.key] = [filter_shard(rows, shard, shard_count) for shard in range(shard_count)]
            else:
                progress(f"Partitioning {table.label}", index, len(tables))
                self._frames[table.key] = self._partition_table(table)
                self._whole_frames[table.key] = _chain_frames(self._frames[table.key])

    @override
    def map[T](self, function: Callable[[Shard], T], description: str, /) -> Iterator[T]:
        for index in range(self.shard_count):
            release_free_memory()
            self._progress(description, index, self.shard_count)
            frames = {key: shard_frames[index] for key, shard_frames in self._frames.items()}
            yield function(Shard(frames, self.id_rules, memory_guard=self._guard))

    @override
    def map_streaming[T](self, function: Callable[[Shard], T], description: str, /) -> list[T]:
        self._progress(description, 0, 1)
        return [function(Shard(self._whole_frames, self.id_rules, memory_guard=self._guard))]

    def _partition_table(self, table: Table) -> list[pl.LazyFrame]:
        """Write the rows of `table` to files, and return the scan of each shard's files, in the table's row order."""
        batches = (
            batch
            for rows in iter_slices(table, self._buffer_bytes)
            for batch in add_shard_index(rows, self.shard_count).collect_batches()
        )
        chunks = coalesce_frames(batches, min(_MAX_CHUNK_BYTES, self._buffer_bytes // _CHUNKS_PER_BUFFER))
        chunk_paths = map_in_threads(self._write_chunk, chunks, _WRITER_THREAD_COUNT)
        no_rows = pl.LazyFrame(schema=table.frame.collect_schema())
        shard_paths = ([paths[shard] for paths in chunk_paths if shard in paths] for shard in range(self.shard_count))
        return [pl.scan_ipc(paths, glob=False, hive_partitioning=False) if paths else no_rows for paths in shard_paths]

    def _write_chunk(self, chunk: pl.DataFrame) -> dict[int, Path]:
        """Write one file for each shard that has rows in `chunk`, and return the paths by shard index."""
        paths = {}
        for shard_index, rows in partition_by_shard(chunk).items():
            paths[shard_index] = self._directory / f"{next(self._file_numbers)}.arrow"
            with wrap_write_errors(self._directory, _WRITE_ADVICE):
                rows.write_ipc(paths[shard_index], compression="lz4")
        return paths


def _chain_frames(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    """Concatenate `frames` so that only one is open at a time."""
    return concat_lazily(lambda _: frames, frames[0].collect_schema())


def is_filtered(table: Table, shard_count: int) -> bool:
    """Return whether `table` is read once for each shard, and so is not written to temporary files."""
    raw = table.raw
    is_local = not any(is_url(part.location) for part in raw.parts)
    is_stored_long = raw.format in ("parquet", "arrow") and table.long_rows_each == 1 and table.loaded is None
    return shard_count <= MAX_FILTERED_READS and is_local and is_stored_long


@contextmanager
def open_sharded_runner(
    tables: list[Table], shard_count: int, buffer_bytes: int, progress: ProgressCallback, guard: MemoryGuard = UNLIMITED
) -> Iterator[ShardedRunner]:
    """Yield a runner whose temporary files are deleted when the context exits."""
    with wrap_write_errors(Path(tempfile.gettempdir()), _WRITE_ADVICE):
        scratch_directory = tempfile.TemporaryDirectory(prefix="recoeval-")
    with scratch_directory as directory:
        yield ShardedRunner(tables, shard_count, buffer_bytes, Path(directory), progress, guard)
