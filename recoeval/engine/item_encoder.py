"""Encoding of item keys as item codes, which are consecutive and can index an array."""

import numpy as np

from recoeval.compiled import Int32Array, Int64Array
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.inputs.formats.part import BATCH_ROWS

# The keys of text ids, and most integer ids, are below this. Only the cache's touched pages take memory.
_CACHED_KEY_LIMIT = 2**22


class ItemEncoder(KeyEncoder):
    """A `KeyEncoder` that caches the codes of small positive keys in an array, which is faster than hashing."""

    def __init__(self) -> None:
        super().__init__()
        # By key, its code plus 1, or 0 if it is not cached. Other keys are clipped to the two ends, which stay 0.
        self._cached_codes = np.zeros(_CACHED_KEY_LIMIT + 1, np.int32)

    def encode_items(self, keys: Int64Array) -> Int32Array:
        """Return the code of each key. A new key gets the next unused code. This is thread-safe."""
        codes = np.empty(len(keys), np.int32)
        # In slices, so that the temporary arrays stay in the CPU cache.
        for start in range(0, len(keys), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            self._encode_slice(keys[rows], codes[rows])
        return codes

    def _encode_slice(self, keys: Int64Array, codes: Int32Array) -> None:
        if keys[0] >= _CACHED_KEY_LIMIT and keys[-1] >= _CACHED_KEY_LIMIT:
            # Most keys are probably too large, and the cache would only add work.
            codes[:] = self.add_mostly_known(keys)
            return
        self._cached_codes.take(keys, mode="clip", out=codes)
        codes -= 1
        uncached_rows = np.flatnonzero(codes < 0)
        if len(uncached_rows):
            uncached_keys = keys[uncached_rows]
            codes[uncached_rows] = new_codes = self.add_mostly_known(uncached_keys)
            is_cacheable = (uncached_keys > 0) & (uncached_keys < _CACHED_KEY_LIMIT)
            self._cached_codes[uncached_keys[is_cacheable]] = new_codes[is_cacheable] + 1
