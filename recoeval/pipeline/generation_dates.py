"""Finds the dates on which a model's paths and columns say that it was generated."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from functools import lru_cache, partial
from urllib.parse import unquote

import polars as pl

from recoeval.engine.shard import ModelTable, Shard
from recoeval.inputs.columns.dates import find_latest_date
from recoeval.inputs.columns.roles import is_date_name
from recoeval.inputs.probes import read_spread_sample
from recoeval.inputs.tables import Table
from recoeval.pipeline.session import Session
from recoeval.storage.redaction import is_url

_ISO_DATE = re.compile(r"(?<!\d)20\d\d-[01]\d-[0-3]\d(?!\d)")
# As in 2026-03-09, 2026_03_09 and 2026.03.09.
_DELIMITED_DATE = re.compile(r"(?<!\d)20\d\d([-_.])[01]\d\1[0-3]\d(?!\d)")
_YEAR_LAST_DATE = re.compile(r"(?<!\d)[0-3]?\d([-_.])[0-3]?\d\1(?:20\d\d)(?!\d)")
# As in 20260309 or v20260309, with an optional time. Such a number may also be part of a hash, a parameter or a seed.
_COMPACT_DATE = re.compile(
    r"(?<![\w=])(?<!seed )v?20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?=(?:t?(?:\d\d){1,3}z?)?\b)", re.IGNORECASE
)
_VERSION_NAME = re.compile("model|version", re.IGNORECASE)
_NESTED_DATE = re.compile(r"^20\d\d/[01]\d/[0-3]\d$")
_YEAR_MONTH_DAY = re.compile(r"year=(\d{4})/month=(\d\d?)/day=(\d\d?)", re.IGNORECASE)


def find_generation_dates(session: Session, model: ModelTable) -> dict[str, date]:
    """Return the latest date in each dated part of a model's paths and columns, keyed by a description of the part."""
    dataset, timezone = session.dataset, session.settings.reading.timezone
    table = dataset.get_model_table(model)
    values: dict[str, pl.Series] = {}
    # A serving log is stored by the dates of its requests, which say nothing about its model.
    if not (table.has_role("request") or table.has_role("time")):
        # The files of a table with a model column may belong to other models.
        paths = _list_paths(table) if model.model_value is None else [table.label]
        other_models = [other for other in dataset.recommendations if other is not table]
        path_values = _find_path_values(paths, dataset.events, other_models) if table.raw.locations else {}
        values |= {part: pl.Series(sorted(texts)) for part, texts in path_values.items()}
    for field in table.date_fields:
        column = table.get_source_column(field)
        if model.model_value is not None or column not in table.raw.partition_keys:
            distinct_values = session.runner.map(partial(_read_distinct_values, model, field), "Reading dates")
            values[f"column {column!r}"] = pl.concat(distinct_values)
    for column, version in _find_versions(table, model).items():
        if texts := _find_date_texts(version):
            values[f"column {column!r}"] = pl.Series(map(_normalize_date, texts))
    dates = {part: find_latest_date(part_values, timezone) for part, part_values in values.items()}
    return {part: day for part, day in dates.items() if day}


def _find_versions(table: Table, model: ModelTable) -> dict[str, str]:
    """Return the name or dated version of a model, such as als-2026-03-09, by column."""
    columns = [
        name for name in table.unused_columns if _VERSION_NAME.search(name) and name not in table.raw.partition_keys
    ]
    versions = {}
    is_model_row = pl.lit(True)
    if model.model_value is not None:
        model_column = table.get_source_column("model")
        versions[model_column] = model.model_value
        is_model_row = pl.selectors.by_name(model_column).as_expr().cast(pl.String) == model.model_value
    if not columns:
        return versions
    sample = read_spread_sample(table.raw, table.reading.layout, [*columns, *versions]).filter(is_model_row)
    for name in columns:
        # A fallback may add undated versions, but a column with several dates describes the items.
        dated_versions = list(filter(_find_date_texts, map(str, sample[name].unique())))
        if len(dated_versions) == 1:
            versions[name] = dated_versions[0]
    return versions


def _list_paths(table: Table) -> list[str]:
    return [table.label, *(file.name for file in table.raw.files)]


def _find_path_values(paths: Iterable[str], events: Table | None, other_models: list[Table]) -> dict[str, set[str]]:
    """Return the texts in `paths` that may be dates, keyed by a description of where they stand.

    A date in a plain name dates the evaluation, and not the model, if all other inputs' paths have it, or if it is in
    a directory that also holds the event log or all other models.
    """
    event_paths = _list_absolute_paths([events] if events else [])
    model_paths = _list_absolute_paths(other_models)
    values: defaultdict[str, set[str]] = defaultdict(set)
    for path in paths:
        names = _YEAR_MONTH_DAY.sub(r"day=\1-\2-\3", unquote(path)).split("/")
        for depth, name in enumerate(names, 1):
            key, _, value = name.partition("=")
            value = re.sub(r"\.[a-z.]+$", "", value)
            # A number such as seed=20270101 is a date only under a key that names a time.
            if (value[:1].isdigit() and _is_time_key(key)) or _ISO_DATE.fullmatch(value):
                values[f"directory {key}="].add(value)
                continue
            texts = _find_date_texts(name) or _NESTED_DATE.findall("/".join(names[max(0, depth - 3) : depth]))
            if not texts:
                continue
            directory = _to_absolute_path("/".join(names[:depth])) + "/"
            if not _all_contain(event_paths, directory) and not _all_contain(model_paths, directory):
                values["path"] |= {
                    _normalize_date(text) for text in texts if not _all_contain(event_paths + model_paths, text)
                }
    return {part: texts for part, texts in values.items() if texts}


# The files of a table repeat the names of their directories.
@lru_cache
def _find_date_texts(name: str) -> tuple[str, ...]:
    """Return the dates in the name of a file, directory or model, as they are written."""
    words = re.sub(r"[-_.]", " ", name)
    year_first_dates = [*_DELIMITED_DATE.finditer(name), *_COMPACT_DATE.finditer(words)]
    return tuple(match[0] for match in year_first_dates or _YEAR_LAST_DATE.finditer(name))


def _normalize_date(text: str) -> str:
    return re.sub(r"[_.]", "-", text).lstrip("vV")


def _to_absolute_path(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def _list_absolute_paths(tables: list[Table]) -> list[str]:
    return [_to_absolute_path(table.label) for table in tables if table.raw.locations]


def _all_contain(paths: list[str], text: str) -> bool:
    return bool(paths) and all(text in path for path in paths)


def _is_time_key(key: str) -> bool:
    """Return whether a partition key names a time, as dt does, or what has one, as run and snapshot do."""
    return is_date_name(key) or is_date_name(f"{key}_date")


def _read_distinct_values(model: ModelTable, field: str, shard: Shard) -> pl.Series:
    return shard.scan_raw(model).select(pl.selectors.by_name(field).as_expr().unique()).collect().to_series()
