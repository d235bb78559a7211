"""Memory for the top slots that a scan keeps."""

import threading

import numpy as np

from recoeval.compiled import Int32Array
from recoeval.engine.groups import append_to_buffer

# The lists may be much shorter than the depth that is requested.
_MAX_INITIAL_CAPACITY = 2**26


class SlotStorage:
    """The item codes of all batches in one array, so that they need no merging. This class is thread-safe."""

    def __init__(self, max_slot_count: int) -> None:
        self._lock = threading.Lock()
        # Only the pages that are written take memory.
        self._buffer = np.empty(min(max_slot_count, _MAX_INITIAL_CAPACITY), np.int32)
        self._slot_count = 0

    @property
    def codes(self) -> Int32Array:
        """The codes that were added, shape `(slot_count,)`."""
        return self._buffer[: self._slot_count]

    def add_codes(self, codes: Int32Array) -> int:
        """Append `codes`, and return the offset of the first."""
        with self._lock:
            offset = self._slot_count
            self._buffer = append_to_buffer(self._buffer, offset, codes)
            self._slot_count += len(codes)
            return offset
