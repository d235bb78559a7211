"""Opens any supported source as one raw table."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, groupby
from typing import Any

import polars as pl

from recoeval.errors import MissingInputError, NotReadyError, UsageError
from recoeval.inputs.databases.query import DatabaseQuery, QueryResult
from recoeval.inputs.databases.urls import get_driver_name
from recoeval.inputs.formats.columnar import add_constants, scan_delta, scan_iceberg
from recoeval.inputs.formats.detect import open_file
from recoeval.inputs.formats.frames import convert_object, is_spark_frame
from recoeval.inputs.formats.part import BATCH_ROWS, Part, concat_lazily
from recoeval.inputs.options import ReadOptions
from recoeval.inputs.parts import align_parts
from recoeval.inputs.spec import ReadSpec
from recoeval.storage.commits import detect_table_format, find_iceberg_metadata, merge_file_lists, select_data_files
from recoeval.storage.files import File
from recoeval.storage.listing import Listing
from recoeval.storage.local import LocalStorage
from recoeval.storage.read_errors import wrap_read_errors
from recoeval.storage.redaction import is_url, redact_url

# Any value of `config.input_types.Source`. This module determines which.
Source = Any
# The column that `add_row_ids` adds.
ROW_ID = "(row)"
SAMPLE_ROWS = 1_000
_CONCURRENT_FILE_COUNT = 16


@dataclass(frozen=True)
class RawTable:
    """A table with its stored columns.

    Attributes:
        label: The table's name in messages.
        parts: The files, which all have one schema.
        sample: The first rows, from which the specification is inferred.
        locations: The paths and URLs that the user passed, with any secrets.
        partition_keys: The columns that come from directory names.
        spark_frame: A Spark DataFrame, which stays on its cluster. `parts` then holds only its first rows.
        query_result: The temporary files of a database query, which `parts` read.
        has_stable_order: Whether every read in this process gives the rows in one order. A user's lazy query may not.
    """

    label: str
    parts: list[Part]
    sample: pl.DataFrame
    files: list[File] = field(default_factory=list)
    locations: list[str] = field(default_factory=list, repr=False)
    partition_keys: tuple[str, ...] = ()
    spark_frame: Any = None
    query_result: QueryResult | None = None
    has_stable_order: bool = True

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """All rows."""
        frames = list(self._iter_frames())
        group_size = 1 if self.is_parsed_from_text else _CONCURRENT_FILE_COUNT
        if len(self.parts) <= group_size:
            return pl.concat(frames)
        # `pl.concat` would open all files at once, each with a thread and buffers.
        groups = list(batched(frames, group_size, strict=False))
        return concat_lazily(lambda _: map(pl.concat, groups), self.sample.schema, BATCH_ROWS)

    @property
    def format(self) -> str:
        """The format of the first file."""
        return self.parts[0].format

    @property
    def query(self) -> DatabaseQuery | None:
        """The query whose result this table is."""
        return self.query_result.query if self.query_result else None

    @property
    def has_transaction_log(self) -> bool:
        """Whether the table is a Delta or Iceberg table."""
        return self.format in ("delta", "iceberg")

    @property
    def is_parsed_from_text(self) -> bool:
        """Whether every pass over the table parses text."""
        return self.parts[0].cell_count is not None

    @property
    def text_cell_count(self) -> int:
        """An estimate of the number of values in a table that is parsed from text."""
        return sum(part.cell_count or 0 for part in self.parts)

    @property
    def absolute_locations(self) -> list[str]:
        """The paths and URLs from which the table can be opened again, without their secrets."""
        if self.query:
            return list(filter(None, [self.query.reusable_url]))
        return [redact_url(path) if is_url(path) else os.path.abspath(path) for path in self.locations]

    def describe_source(self) -> dict[str, Any]:
        """Return the table's origin, with a fingerprint of the names, sizes and versions of its files."""
        versions = "\n".join(f"{os.path.basename(file.name)} {file.size} {file.version}" for file in self.files)
        return {
            "source": redact_url(self.query.url) if self.query else self.label,
            "locations": self.absolute_locations,
            "format": self.format,
            "files": len(self.files),
            "bytes": sum(file.size for file in self.files),
            "fingerprint": hashlib.sha256(versions.encode(errors="replace")).hexdigest() if self.files else None,
        }

    def validate_unchanged(self) -> None:
        """Raise `NotReadyError` if a file has changed. A job reads a file several times, and must see one version."""
        if self.files:
            _validate_unchanged(self.files, self.locations)

    def add_row_ids(self) -> RawTable:
        """Return the table with a `ROW_ID` column, whose values do not depend on how the rows are read."""
        if self.spark_frame is not None or self.has_transaction_log:
            raise UsageError(f"`--column item=row` needs a fixed row order, which {self.label} lacks. Add an item id.")
        parts = []
        for index, part in enumerate(self.parts):
            frame = part.frame.with_row_index(ROW_ID).with_columns(pl.col(ROW_ID).cast(pl.Int64) + index * 10**10 + 1)
            parts.append(replace(part, frame=frame, scan=None))
        return replace(self, parts=parts, sample=_read_sample(parts))

    def _iter_frames(self) -> Iterator[pl.LazyFrame]:
        """Yield a frame for each part, or one for consecutive Parquet files with equal scans."""
        locations = {file.path: file.location for file in self.files}
        for scan, parts in groupby(self.parts, lambda part: part.scan):
            if scan:
                yield scan.scan_sources([locations[part.location] for part in parts])
            else:
                yield from (part.frame for part in parts)


def is_path(source: Source) -> bool:
    """Return whether `source` is a path, glob or URL."""
    return isinstance(source, str | os.PathLike)


def is_list_of_paths(source: Source) -> bool:
    """Return whether `source` is a non-empty list or tuple of paths."""
    return isinstance(source, list | tuple) and bool(source) and all(map(is_path, source))


def location_exists(location: str | DatabaseQuery) -> bool:
    """Return whether a path, glob or URL has any file, or a query any row."""
    try:
        return location.has_rows() if isinstance(location, DatabaseQuery) else bool(_list_files(location).files)
    except MissingInputError:
        return False


def open_source(source: Source, name: str, options: ReadOptions) -> RawTable:
    """Open the input `name`, reading only its schema and first rows. A query's result is fetched entirely."""
    if query := _resolve_query(source, name, options):
        return _open_query(query, name, options)
    if is_path(source) or is_list_of_paths(source):
        return _open_locations(list(map(os.fspath, [source] if is_path(source) else source)), name, options)
    label = f"the {name} frame"
    spark_frame = source if is_spark_frame(source) else None
    with wrap_read_errors(label):
        local_source = source if spark_frame is None else source.limit(SAMPLE_ROWS).toArrow()
        part = Part(label, convert_object(local_source, label, options), ReadSpec("frame"))
        has_stable_order = not isinstance(source, pl.LazyFrame)
        return _build_table(label, [part], options, spark_frame=spark_frame, has_stable_order=has_stable_order)


def _resolve_query(source: Source, name: str, options: ReadOptions) -> DatabaseQuery | None:
    """Return the query of a database input, or None for any other input."""
    if isinstance(source, DatabaseQuery):
        return source
    if not get_driver_name(source):
        if options.query:
            raise UsageError(
                f"{name} has a `--query`, so it must be a database: postgresql://HOST/NAME, sqlite:///FILE or "
                "duckdb:///FILE."
            )
        return None
    if not options.side:
        raise UsageError(f"{name} is a database, which this command does not read. Pass a file or a data frame.")
    if not options.query:
        raise UsageError(f"{name} is a database. Select its rows with `--query '{name}=select * from TABLE'`.")
    return DatabaseQuery(source, options.query)


def _open_query(query: DatabaseQuery, name: str, options: ReadOptions) -> RawTable:
    label = f"the {name} query"
    result = QueryResult(query, label)
    frames = (pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in result.paths)
    return _build_table(label, [Part(label, frame, ReadSpec("sql")) for frame in frames], options, query_result=result)


def _build_table(label: str, parts: list[Part], options: ReadOptions, **fields: Any) -> RawTable:
    parts = align_parts(parts, options)
    return RawTable(label, parts, _read_sample(parts), **fields)


def _read_sample(parts: list[Part]) -> pl.DataFrame:
    heads: list[pl.DataFrame] = []
    for part in parts:
        with wrap_read_errors(part.location):
            heads.append(part.frame.head(SAMPLE_ROWS).collect())
        if sum(map(len, heads)) >= SAMPLE_ROWS:
            break
    return pl.concat(heads)


def _open_locations(locations: list[str], name: str, options: ReadOptions) -> RawTable:
    if not all(locations):
        raise UsageError(f"The path of {name} is empty.")
    label = ", ".join(map(redact_url, locations))
    files: list[File] = []
    listings: list[Listing] = []
    for location in locations:
        with wrap_read_errors(location):
            listing = _list_files(location)
            table_format = detect_table_format(listing, redact_url(location))
            if table_format and len(locations) > 1:
                raise UsageError(
                    f"{redact_url(location)} is a {table_format} table, and cannot be one of a list of files."
                )
            if table_format == "Delta":
                part = Part(location, scan_delta(listing.root), ReadSpec("delta"))
                return _build_table(label, [part], options, locations=locations)
            if table_format:
                part = Part(location, scan_iceberg(find_iceberg_metadata(listing, label)), ReadSpec("iceberg"))
                return _build_table(label, [part], options, locations=locations)
            listings.append(listing)
            files += select_data_files(listing, redact_url(location))
    with wrap_read_errors(label):
        files = merge_file_lists(files, listings, label) if len(locations) > 1 else files
    try:
        parts = [open_file(file, options) for file in files]
        stored_names = {name for part in parts for name in part.get_schema()} if files[0].partitions else set()
        partition_keys = tuple(key for key in files[0].partitions if key not in stored_names)
        parts = list(map(_add_partition_columns, parts, files, strict=True))
        return _build_table(label, parts, options, files=files, locations=locations, partition_keys=partition_keys)
    except Exception:
        _validate_unchanged(files, locations)
        raise


def _add_partition_columns(part: Part, file: File) -> Part:
    """Add a column for each partition key that the file does not store."""
    schema = part.get_schema()
    values = {key: value for key, value in file.partitions.items() if key not in schema}
    if not values:
        return part
    return replace(
        part, frame=add_constants(part.frame, values), scan=part.scan and replace(part.scan, partitions=values)
    )


def _list_files(location: str) -> Listing:
    if not is_url(location):
        return LocalStorage().list_files(location)
    from recoeval.storage.remote import RemoteStorage

    return RemoteStorage().list_files(location)


def _validate_unchanged(files: list[File], locations: list[str]) -> None:
    try:
        current_files = {file.path: file for location in locations for file in _list_files(location).files.values()}
    except MissingInputError:
        current_files = {}
    for file in files:
        if current_files.get(file.path) != file:
            raise NotReadyError(f"{file.name} changed while it was read. Try again once it is written.")
