"""Rows from all over a table, for checks that its first rows would mislead if it is sorted or concatenated."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from recoeval.inputs.columns.values import ignore
from recoeval.inputs.layouts.long import Layout
from recoeval.inputs.sources import SAMPLE_ROWS, RawTable
from recoeval.storage.read_errors import wrap_read_errors

_PROBE_COUNT = 8


class Probes(NamedTuple):
    """Evenly spaced slices of a table, and an estimate of its row count."""

    slices: list[pl.LazyFrame]
    table_row_count: float


def scan_probes(raw: RawTable, probe_rows: int) -> Probes:
    """Return slices of `probe_rows` stored rows each. A text table would be parsed for each."""
    parts = raw.parts[:: -(-len(raw.parts) // _PROBE_COUNT)]
    row_counts = [counts.item() for counts in pl.collect_all(part.frame.select(pl.len()) for part in parts)]
    probes_per_part = _PROBE_COUNT // len(parts)
    slices = [
        part.frame.slice(max(0, row_count * (index + 1) // probes_per_part - probe_rows), probe_rows)
        for part, row_count in zip(parts, row_counts, strict=True)
        for index in range(probes_per_part)
    ]
    return Probes(slices, sum(row_counts) * len(raw.parts) / len(parts))


def read_spread_sample(raw: RawTable, layout: Layout, columns: Sequence[str]) -> pl.DataFrame:
    """Return `columns` of `layout.sample`, followed by rows from the rest of the table. A text table is parsed once."""
    first_rows = layout.sample.select(pl.selectors.by_name(columns))
    if not columns or raw.sample.height < SAMPLE_ROWS:
        return first_rows
    with wrap_read_errors(raw.label):
        if raw.is_parsed_from_text:
            row_count = raw.text_cell_count // raw.sample.width
            raw_rows = raw.frame.gather_every(1 + row_count // (_PROBE_COUNT * SAMPLE_ROWS))
        else:
            raw_rows = pl.concat(scan_probes(raw, SAMPLE_ROWS).slices)
        other_rows = layout.apply(raw_rows, lambda _: ignore).select(pl.selectors.by_name(columns)).collect()
    return pl.concat([first_rows, other_rows])
