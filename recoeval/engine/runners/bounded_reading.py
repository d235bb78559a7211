"""Reads a table with a bound on the reader's memory.

Polars decodes several row groups ahead of a slow consumer, whatever their size, so it is given one slice at a time.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from recoeval.engine.runners.memory import estimate_row_count
from recoeval.inputs.formats.part import concat_lazily
from recoeval.inputs.tables import Table

# The decoded size of a long row, and the reader's buffers for it.
_BYTES_PER_ROW = 32
_MIN_SLICE_ROWS = 1_000_000
# With a buffer of this size, the reader's own memory does not matter.
_AMPLE_BUFFER_BYTES = 2**28
# Files of up to this size have small row groups.
_MAX_UNSLICED_FILE_BYTES = 2**21


def iter_slices(table: Table, buffer_bytes: int) -> Iterator[pl.LazyFrame]:
    """Yield the long rows of `table` as consecutive frames, each of which takes about `buffer_bytes` to stream."""
    # Each slice of a Delta or Iceberg table opens all earlier files, which is avoided if memory is ample.
    if table.loaded is not None or (table.raw.has_transaction_log and buffer_bytes >= _AMPLE_BUFFER_BYTES):
        yield table.frame
        return
    slice_rows = max(_MIN_SLICE_ROWS, buffer_bytes // _BYTES_PER_ROW)
    slices: Iterable[pl.LazyFrame] = (rows for _, rows in table.iter_raw_chunks(slice_rows, slice_tables=True))
    if table.raw.is_parsed_from_text and table.long_rows_each > 1:
        batch_rows = max(1, int(_MIN_SLICE_ROWS / 10 / table.long_rows_each))
        slices = (batch.lazy() for rows in slices for batch in rows.collect_batches(chunk_size=batch_rows))
    yield from map(table.reading.apply, slices)


def scan_in_slices(table: Table, buffer_bytes: int) -> pl.LazyFrame:
    """Return the same rows as `table.frame`, which stream within about `buffer_bytes`."""
    raw = table.raw
    is_small = not raw.has_transaction_log and all(file.size <= _MAX_UNSLICED_FILE_BYTES for file in raw.files)
    if (
        is_small
        or raw.is_parsed_from_text
        or table.loaded is not None
        or estimate_row_count(table) * _BYTES_PER_ROW <= buffer_bytes
    ):
        return table.frame
    return concat_lazily(lambda _: iter_slices(table, buffer_bytes), table.frame.collect_schema())
