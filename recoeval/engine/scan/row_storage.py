"""Memory for the rows that a scan buffers, which for a shuffled table are all of them."""

import threading
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy requests huge pages for a block of this size.
_MAX_BLOCK_VALUES = 2**26


class RowStorage:
    """Allocates values in a few large blocks. Many small arrays would fault page by page, and fragment the heap.

    This class is thread-safe.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: defaultdict[type[np.integer], list[NDArray[Any]]] = defaultdict(list)
        # For each type, the index of the current block and its first free offset.
        self._cursors: dict[type[np.integer], tuple[int, int]] = {}

    def allocate_values(self, value_count: int, dtype: type[np.integer]) -> tuple[NDArray[Any], int]:
        """Return a block of `dtype`, and the offset in it of `value_count` uninitialized values."""
        with self._lock:
            blocks = self._blocks[dtype]
            index, offset = self._cursors.get(dtype, (0, 0))
            while index < len(blocks) and offset + value_count > len(blocks[index]):
                index, offset = index + 1, 0
            if index == len(blocks):
                # The blocks start small, so that a table with few deferred rows takes little memory.
                size = min(4 * len(blocks[-1]), _MAX_BLOCK_VALUES) if blocks else 0
                blocks.append(np.empty(max(value_count, size), dtype))
            self._cursors[dtype] = index, offset + value_count
            return blocks[index], offset

    def release_values(self) -> None:
        """Let later allocations overwrite all values. Reusing a block spares the next scan its page faults."""
        with self._lock:
            self._cursors.clear()
