"""Scans Parquet and Arrow files, and Delta and Iceberg tables."""

import base64
import io
import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from recoeval.errors import DataError, UsageError
from recoeval.storage.files import File
from recoeval.storage.redaction import is_url, redact_url

# Polars would otherwise warn about a missing plugin on each pass over an Iceberg table.
os.environ.setdefault("POLARS_ICEBERG_PLANNER", "pyiceberg")
_INT96 = pl.Datetime("ns", None)
# A time zone such as +05:30 in an Arrow schema: as a length-prefixed string, or as pyarrow prints it.
_OFFSET_TIME_ZONE = re.compile(rb"[\x03-\x06]\0\0\0[+-][\d:]+\0|tz=[+-]")
# The schema of an Arrow file is at its start.
_ARROW_SCHEMA_BYTES = 2**18
# The footer keys under which writers describe the columns.
_ARROW_SCHEMA_KEY = "ARROW:schema"
_SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
# A description determines how these types are stored. For a timestamp, that depends on the writer's options too.
_PLAIN_TYPES = (pl.Int32, pl.Int64, pl.Float32, pl.Float64, pl.String)

# The latest schema of only plain types, by its description. The files of a table are opened one after another.
_plain_schemas: dict[str, pl.Schema] = {}


@dataclass(frozen=True)
class ParquetScan:
    """The scan of a Parquet file. Files with equal scans are read together.

    Attributes:
        stored_schema: The schema of the file.
        zoned_types: The types of the columns whose timestamps are UTC according to the footer.
        partitions: The values of the columns that come from directory names.
    """

    stored_schema: pl.Schema
    zoned_types: dict[str, Any] = field(default_factory=dict)
    partitions: dict[str, str | None] = field(default_factory=dict)

    @property
    def schema(self) -> pl.Schema:
        """The schema of the scanned rows."""
        if not (self.zoned_types or self.partitions):
            return self.stored_schema
        return pl.Schema({**self.stored_schema, **self.zoned_types, **dict.fromkeys(self.partitions, pl.String)})

    def scan_sources(self, sources: Any) -> pl.LazyFrame:
        """Scan a list of locations, or a list with the bytes of one file."""
        frame = _scan_parquet(sources)
        frame = frame.cast(self.zoned_types) if self.zoned_types else frame  # type: ignore[arg-type]
        return add_constants(frame, self.partitions)


def allow_offset_time_zones(arrow_schema: bytes | None = None) -> None:
    """Let Polars read a time zone such as +05:30, which Arrow allows, if `arrow_schema` has one or is None.

    Polars has only a process-wide switch, which also stops it validating the time zones of the host program.
    """
    if arrow_schema is None or _OFFSET_TIME_ZONE.search(arrow_schema):
        os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def add_constants(frame: pl.LazyFrame, values: dict[str, str | None]) -> pl.LazyFrame:
    """Add a constant string column for each entry of `values`."""
    return frame.with_columns(**{name: pl.lit(value, pl.String) for name, value in values.items()}) if values else frame


def add_range_index(frame: pl.LazyFrame, pandas_metadata: str | bytes) -> pl.LazyFrame:
    """Add a named pandas `RangeIndex`, which is stored only as its start and step."""
    for index in json.loads(pandas_metadata).get("index_columns", ()):
        name = index["name"] if isinstance(index, dict) else None
        if isinstance(name, str) and name not in frame.collect_schema():
            frame = frame.with_row_index(name).with_columns(pl.first().cast(pl.Int64) * index["step"] + index["start"])
    return frame


def open_parquet(file: File) -> tuple[pl.LazyFrame, ParquetScan | None]:
    """Return the rows of a Parquet file, and their scan if other files can share it."""
    is_compressed, location = file.is_compressed(), file.location
    source: Any = file.read_bytes() if is_compressed else location
    footer = pl.read_parquet_metadata(source, storage_options=_get_storage_options(location))
    allow_offset_time_zones(base64.b64decode(footer.get(_ARROW_SCHEMA_KEY, "")))
    schema = _read_schema(source, footer)
    zoned_types = {}
    if spark_schema := footer.get(_SPARK_SCHEMA_KEY):
        zoned_schema = _add_utc_zone(pl.Struct(schema), json.loads(spark_schema)).to_schema()
        zoned_types = {name: dtype for name, dtype in zoned_schema.items() if dtype != schema[name]}
    elif not re.fullmatch(r"(Etc/)?(UTC|GMT|Z)", footer.get("writer.time.zone", "UTC")):
        # Hive and Trino convert INT96 from that zone to UTC. If it is UTC, the values may be any wall-clock time.
        zoned_types = {name: pl.Datetime("ns", "UTC") for name, dtype in schema.items() if dtype == _INT96}
    scan = ParquetScan(schema, zoned_types)
    stored_rows = scan.scan_sources([source])
    rows = add_range_index(stored_rows, footer.get("pandas", "{}"))
    return rows, scan if rows is stored_rows and not is_compressed else None


def _read_schema(source: Any, footer: dict[str, str]) -> pl.Schema:
    """Return a Parquet file's schema, which is most of the cost of opening it, from the cache if that is safe."""
    description = footer.get(_ARROW_SCHEMA_KEY) or footer.get(_SPARK_SCHEMA_KEY)
    if description and (cached_schema := _plain_schemas.get(description)):
        return cached_schema
    schema = _scan_parquet([source]).collect_schema()
    if description and all(dtype in _PLAIN_TYPES for dtype in schema.values()):
        _plain_schemas.clear()
        _plain_schemas[description] = schema
    return schema


def open_arrow(file: File, magic: bytes) -> pl.LazyFrame:
    """Return the rows of an Arrow IPC file or stream."""
    allow_offset_time_zones(file.read_bytes(_ARROW_SCHEMA_BYTES))
    if not magic.startswith(b"ARROW1"):
        return pl.read_ipc_stream(io.BytesIO(file.read_bytes())).lazy()
    source = file.read_bytes() if file.is_compressed() else file.url
    return pl.scan_ipc(source, glob=False, hive_partitioning=False, storage_options=_get_storage_options(file.location))


def scan_delta(location: str) -> pl.LazyFrame:
    """Scan the current version of a Delta table."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise UsageError(f"{redact_url(location)} is a Delta table. Install recoeval with its delta extra.") from None
    try:
        # Loaded once, so that every pass reads the same version.
        table = DeltaTable(location, storage_options=_get_storage_options(location))
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise DataError(
                f"{redact_url(location)} is a Delta table with column mapping (delta.columnMapping.mode), which "
                "Polars cannot read. Pass the table as a Spark DataFrame, or export it to Parquet with Spark."
            )
        frame = pl.scan_delta(table)
        frame.collect_schema()
    except DeltaError as error:
        raise OSError(error) from None
    return frame


def scan_iceberg(metadata_location: str) -> pl.LazyFrame:
    """Scan the current snapshot of the Iceberg table that a metadata file describes."""
    label = redact_url(metadata_location)
    try:
        from pyiceberg.table import StaticTable
    except ImportError:
        raise UsageError(f"{label} is of an Iceberg table. Install recoeval with its iceberg extra.") from None
    endpoint = (_get_storage_options(metadata_location) or {}).get("aws_endpoint_url")
    try:
        table = StaticTable.from_metadata(metadata_location, {"s3.endpoint": endpoint} if endpoint else {})
        has_equality_deletes = _has_equality_deletes(table)
    except Exception as error:  # The errors of pyiceberg have no common base class.
        raise OSError(error) from None
    if has_equality_deletes:
        raise DataError(
            f"{label} is an Iceberg table with equality deletes, which pyiceberg cannot apply. Compact it with "
            "rewrite_data_files, or pass the table as a Spark DataFrame."
        )
    return pl.scan_iceberg(table)


def _has_equality_deletes(table: Any) -> bool:
    from pyiceberg.manifest import DataFileContent, ManifestContent

    snapshot = table.current_snapshot()
    return any(
        entry.data_file.content == DataFileContent.EQUALITY_DELETES
        for manifest in (snapshot.manifests(table.io) if snapshot else ())
        if manifest.content == ManifestContent.DELETES
        for entry in manifest.fetch_manifest_entry(table.io)
    )


def _get_storage_options(location: str) -> dict[str, str] | None:
    if not is_url(location):
        return None
    from recoeval.storage.remote import get_storage_options

    return get_storage_options(location)


def _scan_parquet(sources: Any) -> pl.LazyFrame:
    storage_options = _get_storage_options(sources[0]) if isinstance(sources[0], str) else None
    return pl.scan_parquet(sources, glob=False, hive_partitioning=False, storage_options=storage_options)


def _add_utc_zone(dtype: Any, spark_type: Any) -> Any:
    """Return `dtype` with a time zone on each timestamp that Spark's schema defines as UTC. INT96 has none."""
    if isinstance(dtype, pl.Datetime) and spark_type == "timestamp":
        return pl.Datetime(dtype.time_unit, "UTC")
    if isinstance(dtype, pl.List) and isinstance(spark_type, dict):
        return pl.List(_add_utc_zone(dtype.inner, spark_type.get("elementType")))
    if isinstance(dtype, pl.Struct) and isinstance(spark_type, dict):
        spark_fields = {field["name"]: field["type"] for field in spark_type.get("fields", ())}
        return pl.Struct(
            {field.name: _add_utc_zone(field.dtype, spark_fields.get(field.name)) for field in dtype.fields}
        )
    return dtype
