"""Converts in-memory objects to tables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from recoeval.errors import DataError, UsageError
from recoeval.inputs.columns.roles import normalize_column_name
from recoeval.inputs.formats.columnar import add_range_index, allow_offset_time_zones
from recoeval.inputs.formats.documents import build_lists_frame, convert_mapping, has_user_key, is_record
from recoeval.inputs.options import ReadOptions

# `implicit` gives the lowest float32, about -3.4e38, to the items that it filtered out or padded with.
_FILTERED_SCORE = -1e38
# The operations in a query plan that may keep other rows in each run, or once a time filter is pushed below them.
_ROW_SELECTION = re.compile(r"^ *(UNIQUE|AGGREGATE|SLICE)\[|\)\.(sample|shuffle)\(", re.MULTILINE)


def is_matrix(source: Any) -> bool:
    """Return whether `source` is (user ids, matrix of item ids), optionally followed by a matrix of scores."""
    if not isinstance(source, tuple) or len(source) not in (2, 3) or not hasattr(source[1], "__len__"):
        return False
    is_nested_list = isinstance(source[1], list) and any(isinstance(row, list | np.ndarray) for row in source[1][:1])
    return is_nested_list or (isinstance(source[1], np.ndarray) and source[1].ndim == 2)


def is_records(source: Any) -> bool:
    """Return whether `source` is a list of dicts with a user key."""
    first_row = source[0] if isinstance(source, list) and source else None
    return isinstance(first_row, Mapping) and has_user_key(first_row)


def is_series_of_lists(source: Any) -> bool:
    """Return whether `source` is a pandas Series whose values are lists or arrays."""
    if not _is_pandas(source) or source.ndim != 1:
        return False
    return any(isinstance(cell, list | np.ndarray) for cell in source.dropna().head(20))


def is_spark_frame(source: Any) -> bool:
    """Return whether `source` is a PySpark DataFrame."""
    return type(source).__module__.startswith("pyspark.")


def is_sparse_matrix(source: Any) -> bool:
    """Return whether `source` is a SciPy sparse matrix or array."""
    return type(source).__module__.startswith("scipy.sparse.")


def convert_object(source: Any, label: str, options: ReadOptions) -> pl.LazyFrame:
    """Convert any supported in-memory object to a table, without modifying it."""
    if isinstance(source, pl.LazyFrame) and _ROW_SELECTION.search(source.explain(optimized=False)):
        # A job reads a table several times, and must see the same rows. Any other query is still streamed.
        return source.collect().lazy()
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if is_sparse_matrix(source):
        return _convert_sparse_matrix(source, label, options).lazy()
    if is_matrix(source):
        return _convert_matrix(source[0], source[1], label).lazy()
    if is_records(source):
        return pl.DataFrame(source, infer_schema_length=None, strict=False).lazy()
    if is_series_of_lists(source):
        return build_lists_frame(source.index, [cell if hasattr(cell, "__len__") else None for cell in source]).lazy()
    if isinstance(source, Mapping):
        return convert_mapping(source, label, options).lazy()
    if _is_pandas(source) and hasattr(source, "columns"):
        return _convert_pandas_frame(source, options).lazy()
    if hasattr(source, "__arrow_c_stream__"):
        schema = getattr(source, "schema", None)
        allow_offset_time_zones(str(schema).encode())
        metadata = getattr(schema, "metadata", None) or {}
        return add_range_index(pl.DataFrame(source).lazy(), metadata.get(b"pandas", "{}"))
    raise UsageError(
        f"{label} is a {type(source).__name__}. Pass a path, a Polars, pandas or Arrow table, "
        "a dict of lists, or (user_ids, matrix of item ids)."
    )


def from_indices(
    users: ArrayLike, indices: ArrayLike, item_ids: ArrayLike, scores: ArrayLike | None = None
) -> tuple[Any, Any] | pl.DataFrame:
    """Build recommendations from a matrix of indices into `item_ids`.

        indices, scores = model.recommend(rows, user_items[rows], N=10)
        from_indices(user_ids[rows], indices, item_ids, scores)

    Args:
        users: The user id of each row, shape `(user_count,)`.
        indices: The ranked item indices, shape `(user_count, depth)`. -1 is an empty slot.
        item_ids: The id of each item index.
        scores: The scores of `indices`. A slot is empty if its score is NaN or below -1e38, which is how `implicit`
            marks the items that it filtered out or padded with.

    Returns:
        `(users, matrix)` for integer ids, which is the fastest input to score, and otherwise a table of lists.
    """
    item_indices = np.asarray(indices)
    ids = item_ids if isinstance(item_ids, pl.Series) else pl.Series(np.asarray(item_ids))
    is_integer_matrix = item_indices.ndim == 2 and item_indices.dtype.kind in "iu"
    if is_integer_matrix and scores is not None:
        if np.shape(scores) != item_indices.shape:
            raise DataError(f"scores has shape {np.shape(scores)}, but indices has shape {item_indices.shape}.")
        item_indices = np.where(np.asarray(scores, np.float64) > _FILTERED_SCORE, item_indices.astype(np.int64), -1)
    if not is_integer_matrix or (item_indices.size and not -1 <= item_indices.min() <= item_indices.max() < len(ids)):
        raise DataError(f"indices must be a matrix of whole numbers from -1 to {len(ids) - 1:,}, the last of item_ids.")
    if ids.dtype.is_signed_integer():
        return np.asarray(users), np.append(ids.to_numpy(), -1)[item_indices]
    items = ids.gather(pl.Series(item_indices.ravel()).cast(pl.Int64).replace(-1, None))
    return pl.DataFrame({"user": pl.Series(np.asarray(users)), "items": items.reshape(item_indices.shape)})


def _is_pandas(source: Any) -> bool:
    return any(base.__module__.partition(".")[0] == "pandas" for base in type(source).__mro__)


def _convert_pandas_frame(frame: Any, options: ReadOptions) -> pl.DataFrame:
    index_names = [
        name
        for name in frame.index.names
        if name and normalize_column_name(str(name)) in options.known_names and name not in frame.columns
    ]
    frame = frame.reset_index(index_names) if index_names else frame
    return pl.DataFrame([_convert_pandas_column(column).alias(str(name)) for name, column in frame.items()])


def _convert_pandas_column(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf" and column.dtype.itemsize <= 8:
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if getattr(column.dtype, "tz", None):
        # Polars identifies time zones by name, and a fixed offset has none.
        column = column.dt.tz_convert("UTC")
    first_value = next(iter(column.dropna().head(1).tolist()), None)
    # Arrow would give all timestamps the type and the time zone of the first.
    timestamps = column.dropna() if column.dtype == object and isinstance(first_value, date) else ()
    has_mixed_timestamps = len({(type(value), getattr(value, "tzinfo", None) is None) for value in timestamps}) > 1
    is_map = isinstance(first_value, Mapping) and not is_record(str(column.name), first_value)
    if not (has_mixed_timestamps or is_map or isinstance(first_value, UUID)):
        with suppress(TypeError, ValueError, OverflowError, ImportError):
            return pl.Series(pl.from_pandas(column))
    # Arrow rejects a column that mixes numbers and strings, and pyarrow may not be installed.
    values = column.astype(object).where(column.notna(), None).tolist()
    if set(map(type, values)) - {type(None)} in ({int}, {float}, {bool}):
        return pl.Series(values, strict=False)
    return pl.Series([value if value is None else str(value) for value in values], dtype=pl.String)


def _convert_sparse_matrix(matrix: Any, label: str, options: ReadOptions) -> pl.DataFrame:
    """Return an event for each positive cell of a users x items matrix. Its value is a rating, unless all are 1."""
    if options.side != "events" or matrix.ndim != 2:
        raise UsageError(
            f"{label} is a sparse matrix, which can only hold users x items events. For a matrix of scores, pass "
            "recoeval.from_scores(user_ids, item_ids, scores)."
        )
    cells = matrix.tocoo()
    if not np.isfinite(cells.data).all():
        raise DataError(f"{label} has NaN or infinite values. Remove those cells.")
    events = pl.DataFrame({"user": cells.row, "item": cells.col, "rating": cells.data.astype(np.float64)})
    events = events.filter(pl.col("rating") > 0).cast({"user": pl.Int64, "item": pl.Int64})
    return events.drop("rating") if (events["rating"] == 1).all() else events


def _convert_matrix(users: Any, items: Any, label: str) -> pl.DataFrame:
    if getattr(users, "ndim", 1) == 2:
        raise DataError(
            f"{label} is two matrices, such as the (ids, scores) that implicit's recommend returns. Those ids are "
            "indices, and name no user. Pass recoeval.from_indices(users, ids, item_ids, scores)."
        )
    if len(users) != len(items):
        raise DataError(f"{label} has {len(users):,} user ids for {len(items):,} rows. Pass one id for each row.")
    if isinstance(items, list) or items.dtype == object:
        return build_lists_frame(users, list(items))
    return pl.DataFrame([pl.Series("user", np.asarray(users)), pl.Series("items", items.ravel()).reshape(items.shape)])
