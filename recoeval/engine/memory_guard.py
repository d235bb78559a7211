"""Stops a job that was started with few shards before it exceeds its memory limit."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from recoeval.allocator import release_free_memory

# The process between two jobs, with all libraries loaded.
_IDLE_PROCESS_BYTES = 300 * 2**20
# Kept free for what is allocated between two checks, mostly by the readers.
_HEADROOM_BYTES = 150 * 2**20
# Building the ground truth takes up to this multiple of the size of its encoded events.
_COPIES_PER_EVENT = 4


class MemoryLimitError(Exception):
    """The job does not fit in memory. `run_in_session` catches this, and starts again with more shards."""


@dataclass(frozen=True)
class MemoryGuard:
    """Compares the process's resident memory, plus what a stage is about to allocate, with a limit.

    Attributes:
        limit_bytes: The job's limit, or None if the shard is known to fit.
        query_bytes: The memory that scoring takes for each query.
        has_anchors: Whether each event is also a query.
        caller_bytes: What a calling program held before the job, which the limit does not cover.
    """

    limit_bytes: int | None = None
    query_bytes: float = 0.0
    has_anchors: bool = False
    caller_bytes: int = 0

    @classmethod
    def from_limit(cls, limit_bytes: int, query_bytes: float, *, has_anchors: bool = False) -> MemoryGuard:
        """Return the guard of a job that starts now."""
        if _read_resident_bytes() > _IDLE_PROCESS_BYTES:
            # What an earlier job has freed is not the caller's.
            release_free_memory()
        return cls(limit_bytes, query_bytes, has_anchors, max(0, _read_resident_bytes() - _IDLE_PROCESS_BYTES))

    def require_memory(self, byte_count: float) -> None:
        """Raise `MemoryLimitError` unless `byte_count` further bytes can be allocated."""
        if self.limit_bytes is None:
            return
        max_resident_bytes = self.caller_bytes + self.limit_bytes - _HEADROOM_BYTES - byte_count
        if _read_resident_bytes() > max_resident_bytes:
            release_free_memory()
            if _read_resident_bytes() > max_resident_bytes:
                raise MemoryLimitError

    def guard_results[T, R](self, function: Callable[[T], R], estimate_bytes: Callable[[R], float]) -> Callable[[T], R]:
        """Wrap a `function` whose results are accumulated, so that each call requires the memory to process them all.

        Args:
            function: Computes the result for one batch, on any thread.
            estimate_bytes: Returns the further bytes that processing one result will take.
        """
        lock = threading.Lock()
        required_bytes = 0.0

        def call_guarded(batch: T) -> R:
            nonlocal required_bytes
            result = function(batch)
            with lock:
                required_bytes += estimate_bytes(result)
                self.require_memory(required_bytes)
            return result

        return function if self.limit_bytes is None else call_guarded

    def estimate_event_bytes(self, events: pl.DataFrame) -> float:
        """Return the memory that building a ground truth from the encoded `events` takes."""
        return _COPIES_PER_EVENT * events.estimated_size() + self.has_anchors * self.query_bytes * events.height


UNLIMITED = MemoryGuard()


def _read_resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss
