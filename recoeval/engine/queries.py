"""The queries of a shard. A query is one ranked list's key: a user, a request, or a user and a timestamp."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from recoeval.compiled import Int64Array
from recoeval.engine.groups import KeyRuns, get_chunk_arrays
from recoeval.engine.id_encoder import combine_keys, fill_null_keys
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.list_runs import NO_TIMESTAMP, ListSelector, read_list_runs
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.threads import map_in_threads
from recoeval.errors import DataError
from recoeval.inputs.formats.part import BATCH_ROWS

USER_KEY = ("user",)


@dataclass(frozen=True)
class Queries:
    """The queries of a shard, numbered from 0.

    Attributes:
        key_roles: The roles whose values form a query's key.
        encoder: Maps a query's key to its index.
        user_keys: Each query's user, the statistical unit, shape `(query_count,)`.
        timestamps: Each query's time in microseconds or `NO_TIMESTAMP`, shape `(query_count,)`.
        attributes: For each field of the recommendations that a breakdown reads, frames of `row` (the query index)
            and `value`.
        list_runs: The list keys of the models whose tables were read for the queries. A table's first scan removes
            its entry, which frees the memory for scoring.
    """

    key_roles: tuple[str, ...]
    encoder: KeyEncoder
    user_keys: Int64Array
    timestamps: Int64Array
    attributes: dict[str, list[pl.DataFrame]]
    list_runs: dict[ModelTable, KeyRuns] = field(default_factory=dict)

    @property
    def is_per_user(self) -> bool:
        """Whether each user has exactly one query, whose key is the user's."""
        return self.key_roles == USER_KEY


class QueryCollector:
    """Numbers the queries that occur in the event log and in the recommendations."""

    def __init__(self, shard: Shard, key_roles: tuple[str, ...]) -> None:
        self._shard = shard
        self._key_roles = key_roles
        self._encoder = KeyEncoder()
        self._user_keys: Int64Array = np.zeros(0, np.int64)
        self._attributes: dict[str, list[pl.DataFrame]] = {}
        self._list_runs: dict[ModelTable, KeyRuns] = {}

    def __len__(self) -> int:
        return len(self._encoder)

    def _has_users(self, model: ModelTable) -> bool:
        return "user" in self._shard.frames[model.table_key].collect_schema()

    def add_rows(self, rows: pl.DataFrame) -> Int64Array:
        """Add the queries of `rows`, whose ids are encoded, and return each row's query index."""
        known_count = len(self)
        keys = (self._combine_keys(batch) for batch in rows.iter_slices(BATCH_ROWS))
        query_indices = self._encoder.add_chunks(keys, rows.height)
        if self._key_roles == USER_KEY:
            self._user_keys = self._encoder.keys
        else:
            self._assign_users(rows, query_indices, known_count)
        return query_indices

    def read_lists(
        self, models: Sequence[ModelTable], attribute_fields: Sequence[str], select: ListSelector
    ) -> dict[str, Int64Array]:
        """Add the queries of some lists, and read the timestamp and attributes of every list that has a query.

        Args:
            models: The recommendations to read.
            attribute_fields: The fields to keep in `Queries.attributes`, where a table has them.
            select: Selects the lists whose queries are added.

        Returns:
            For each model with timestamps, the result of `compute_earliest_timestamps`.
        """
        runs_by_model = {}
        # The first table that lists a request gives it its user, so the tables without users come last.
        for model in sorted(models, key=lambda model: not self._has_users(model)):
            runs = read_list_runs(self._shard, model, self._key_roles, attribute_fields, select)
            self.add_rows(runs.selected_ids)
            if runs.key_runs:
                self._list_runs[model] = runs.key_runs
            if runs.values.width:
                runs_by_model[model.name] = runs.keys, runs.values
            # Frees the selected ids before the next table is read.
            del runs
        timestamps = {}
        for name, (keys, values) in runs_by_model.items():
            query_indices, values = self._select_known_runs(keys, values)
            for column in values.drop("time", strict=False):
                self._attributes.setdefault(column.name, []).append(
                    pl.DataFrame({"row": query_indices, "value": column})
                )
            if "time" in values:
                timestamps[name] = self.compute_earliest_timestamps(query_indices, values)
        return timestamps

    def _select_known_runs(self, keys: Int64Array, values: pl.DataFrame) -> tuple[Int64Array, pl.DataFrame]:
        """Return the query index and the row of `values` for each of the list `keys` that has a query."""

        def select_batch(start: int) -> tuple[Int64Array, pl.DataFrame]:
            query_indices = self._encoder.find_indices(keys[start : start + BATCH_ROWS])
            rows = np.flatnonzero(query_indices >= 0)
            return query_indices[rows], values.slice(start, BATCH_ROWS).rechunk()[rows]

        query_indices, frames = zip(*map_in_threads(select_batch, range(0, max(1, len(keys)), BATCH_ROWS)), strict=True)
        return np.concatenate(query_indices), pl.concat(frames)

    def compute_earliest_timestamps(self, query_indices: Int64Array, rows: pl.DataFrame) -> Int64Array:
        """Return the earliest `time` of each query's `rows`, or `NO_TIMESTAMP`, shape `(query_count,)`."""
        timestamps = np.full(len(self), NO_TIMESTAMP)
        if "time" in rows:
            np.minimum.at(timestamps, query_indices, fill_null_keys(rows["time"], NO_TIMESTAMP))
        return timestamps

    def build_queries(self, timestamps: Int64Array | None = None) -> Queries:
        """Return the queries that were added."""
        if timestamps is None:
            timestamps = np.full(len(self), NO_TIMESTAMP)
        return Queries(self._key_roles, self._encoder, self._user_keys, timestamps, self._attributes, self._list_runs)

    def _combine_keys(self, rows: pl.DataFrame) -> Int64Array:
        return combine_keys([rows[role].to_numpy() for role in self._key_roles])

    def _assign_users(self, rows: pl.DataFrame, query_indices: Int64Array, known_count: int) -> None:
        """Record the user of each query whose index is at least `known_count`."""
        if "user" not in rows:
            # No table names the user of these requests, so each is its own statistical unit.
            self._user_keys = np.append(self._user_keys, self._encoder.keys[known_count:])
            return
        row_users = np.concatenate(get_chunk_arrays(rows["user"]))
        user_keys = np.empty(len(self), np.int64)
        user_keys[:known_count] = self._user_keys
        new_rows = query_indices >= known_count if known_count else slice(None)
        user_keys[query_indices[new_rows]] = row_users[new_rows]
        self._user_keys = user_keys
        if "user" in self._key_roles:
            return
        conflicts = np.flatnonzero(user_keys[query_indices] != row_users)
        if len(conflicts):
            request = self._shard.id_encoders["request"].decode_keys(rows["request"].to_numpy()[conflicts[:1]])[0]
            raise DataError(
                f"Request {request} belongs to several users, and a table of recommendations has no user column "
                "to identify its list. Add the user column to every table."
            )
