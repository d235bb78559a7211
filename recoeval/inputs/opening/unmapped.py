"""Events or recommendations in long rows, before their columns are mapped to roles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import polars as pl

from recoeval.config.reading import ReadSettings
from recoeval.errors import DataError, UsageError, format_values
from recoeval.inputs.columns.headers import suggest_header
from recoeval.inputs.columns.ids import build_id_parser
from recoeval.inputs.columns.numbers import build_number_parser, count_excess_numbers, looks_numeric
from recoeval.inputs.columns.roles import RoleFinder, find_column, get_name_tiers, normalize_column_name
from recoeval.inputs.columns.values import ColumnQuery, ignore, is_text, select_column
from recoeval.inputs.fields import ATTRIBUTE
from recoeval.inputs.layouts.inference import infer_layout, validate_not_score_matrix
from recoeval.inputs.layouts.lines import build_line_layout
from recoeval.inputs.layouts.long import Layout
from recoeval.inputs.opening.anchors import find_anchor_columns
from recoeval.inputs.options import ReadOptions
from recoeval.inputs.sources import ROW_ID, RawTable, Source, open_source
from recoeval.inputs.tables import Field
from recoeval.storage.read_errors import wrap_read_errors
from recoeval.storage.redaction import redact_url

# A client or a query may stand in for a missing user.
_ALTERNATIVE_USER_NAMES = {"client", "clientid", "query", "queryid", "qid", "topic", "topicid"}
_EVENT_TYPE = "\0event type"


@dataclass(frozen=True)
class UnmappedTable:
    """A raw table with its layout, from which fields are built on request."""

    name: str
    raw: RawTable
    options: ReadOptions
    roles: RoleFinder
    layout: Layout
    is_item_to_item: bool = False

    @classmethod
    def open(
        cls, source: Source, name: str, settings: ReadSettings, side: str, *, with_row_ids: bool = False
    ) -> UnmappedTable:
        """Open the input `name` and infer its layout. `side` is `events` or `recs`. `with_row_ids` adds `ROW_ID`."""
        options = ReadOptions.from_settings(settings, name, side)
        raw = open_source(source, name, options)
        has_row_items = "row" in options.columns["item"] and "row" not in raw.sample
        if has_row_items and not raw.has_stable_order:
            raise UsageError(
                f"`--column item=row` needs a fixed row order, which {raw.label} may lack as a LazyFrame. Collect it "
                "once, and pass that DataFrame as both the events and the recommendations."
            )
        raw = raw.add_row_ids() if has_row_items or with_row_ids else raw
        roles = RoleFinder(raw.label, side, options.columns, raw.partition_keys)
        with wrap_read_errors(raw.label):
            known_columns = [
                column for column in raw.sample.columns if normalize_column_name(column) in options.known_names
            ]
            layout = build_line_layout(raw, [column for column in known_columns if column != ROW_ID])
            layout.flatten_structs()
            layout.item = ROW_ID if has_row_items else None
            anchor_columns = find_anchor_columns(roles, layout.sample.columns) if side == "recs" else None
            table = cls(name, raw, options, roles, layout, anchor_columns is not None)
            if anchor_columns:
                # To the layouts, the anchor is the key of a list, as a user is.
                table = table._assign_columns(anchor_columns.assign_roles("user"))
            outer_columns = layout.sample.columns
            table._validate_no_renamed_keys(outer_columns)
            infer_layout(layout, table.roles, table.options, table.build_query)
            table._validate_no_renamed_keys([column for column in layout.sample.columns if column not in outer_columns])
        return table._assign_columns(anchor_columns.assign_roles("anchor")) if anchor_columns else table

    def _assign_columns(self, names_by_role: Mapping[str, list[str]]) -> UnmappedTable:
        """Return the table as if `--column` had made these assignments."""
        options = replace(self.options, columns={**self.options.columns, **names_by_role})
        roles = RoleFinder(self.raw.label, options.side, options.columns, self.raw.partition_keys)
        return replace(self, options=options, roles=roles)

    @property
    def columns(self) -> list[str]:
        """The scalar columns of the long rows."""
        return self.layout.visible

    def find_role(self, role: str) -> str | None:
        """Return the column of `role`."""
        return (self.layout.item if role == "item" else None) or self.roles.find(role, self.columns)

    def require_column(self, name: str, flag: str) -> str:
        """Return the column that the option `flag` means by `name`, or raise `DataError` if there is none."""
        if column := find_column(name, self.columns):
            return column
        raise DataError(
            f"{self.raw.label} has no column {name!r}, which `{flag}` names. Its columns are: "
            f"{format_values(self.columns, 30)}."
        )

    def get_free_columns(self, fields: Mapping[str, Field]) -> list[str]:
        """Return the columns that none of `fields` reads."""
        taken = {name for field in fields.values() for name in field.columns}
        return [name for name in self.columns if name not in taken]

    def build_id_field(self, role: str, name: str | None) -> Field:
        """Return the field of the id column `name`. If there is none, raise an error that explains how to name it."""
        if not name:
            raise self._build_missing_id_error(role)
        if role == "item" and self.raw.sample.is_empty():
            raise DataError(f"{self.raw.label} has no rows. Check the job that wrote it.")
        return Field((name,), build_id_parser(self.layout.sample[name]))

    def build_number_field(self, role: str, name: str, advice: str = "") -> Field:
        """Return the field of the numeric column `name`. `advice` is the fix for a value that is not a number."""
        advice = (
            advice or f"Correct them, name another column with `--column {role}=NAME`, or pass `--column {role}=none`."
        )
        decimal_mark = self.options.files.decimal_mark
        with wrap_read_errors(self.raw.label):
            parse, mark = build_number_parser(self.layout.sample[name], self.build_query(name), decimal_mark, advice)
        return Field((name,), parse, decimal_mark=mark)

    def build_attribute_fields(self, names: Iterable[str]) -> dict[str, Field]:
        """Return an attribute field for each of `names` that is a column of the table."""
        columns = {name: find_column(name, self.columns) for name in names}
        return {ATTRIBUTE + name: Field((column,)) for name, column in columns.items() if column}

    def find_numeric_columns(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that hold mostly numbers. All rows are read only if the sample shows none."""
        samples = [self.layout.sample[name] for name in names]
        if numeric_names := [sample.name for sample in samples if looks_numeric(sample)]:
            return numeric_names
        counts = [count_excess_numbers(select_column(s.name)).alias(s.name) for s in samples if is_text(s.dtype)]
        return [excess.name for excess in self.aggregate_files(counts) if excess.sum() > 0] if counts else []

    def aggregate_files(self, aggregations: Sequence[pl.Expr]) -> pl.DataFrame:
        """Evaluate `aggregations` on the long rows of each file, and concatenate the results."""
        return pl.concat(rows for _, rows in _select_by_file(self.raw, self.layout, aggregations))

    def build_query(self, name: str) -> ColumnQuery:
        """Return a function that evaluates an expression on the entire column `name`."""
        return build_column_query(self.raw, self.layout, name)

    def _build_missing_id_error(self, role: str) -> DataError:
        raw = self.raw
        if self.roles.is_recommendations and not self.find_role("item") and not self.find_role("score"):
            validate_not_score_matrix(self.layout.sample, self.columns[1:], raw.label)
        advice = f"Name it with `--column {role}=NAME`"
        has_known_header = sum(normalize_column_name(name) in self.options.known_names for name in self.columns) > 1
        if raw.format in ("text", "xlsx") and raw.sample.height and not (self.options.header or has_known_header):
            sample = raw.sample.drop(raw.partition_keys)[:, :30]
            header = suggest_header(sample, is_recommendations=self.roles.is_recommendations)
            advice += f" or, if the file has no header, name all columns, as in `{self.options.header_flag} {header}`"
        elif role == "item" and self.find_role("user") and self.find_role("relevance"):
            advice += " or, if each row is a different item, pass `--column item=row`"
        return DataError(
            f"{raw.label} has no {role} column. Its columns are: {format_values(self.columns, 30)}. {advice}."
        )

    def _validate_no_renamed_keys(self, columns: Sequence[str]) -> None:
        """Reject a role that is under one of `columns` in some rows, and under another in the other rows."""
        layout = self.layout
        is_recommendations = self.roles.is_recommendations
        for role in ("user", "item", *(() if is_recommendations else ("type", "rating", "relevance", "quantity"))):
            # The later tiers of the user role are visitors and sessions, which may also stand in for a user.
            role_names = frozenset().union(*get_name_tiers(role)[: 3 if role == "user" else None])
            names = [name for name in columns if normalize_column_name(name) in role_names - _ALTERNATIVE_USER_NAMES]
            record_id = f"{(layout.item or '').rpartition('.')[0]}.id"
            if role == "item" and record_id in columns and record_id not in names:
                names.append(record_id)
            if len(names) < 2 or self.options.columns[role]:
                continue
            schema = layout.sample.schema
            values = [
                select_column(name).replace("", None) if schema[name] == pl.String else select_column(name)
                for name in names
            ]
            are_filled = [value.is_not_null() for value in values]
            if layout.sample.select((pl.sum_horizontal(are_filled) > 1).any()).item():
                continue
            # Each type of event may have different keys.
            type_column = None if is_recommendations or role == "type" else self.roles.find("type", layout.visible)
            event_type = (select_column(type_column) if type_column else pl.lit(None)).alias(_EVENT_TYPE)
            patterns = self.aggregate_files([pl.struct(*are_filled, event_type).unique()]).to_series().struct.unnest()
            if (patterns.drop(_EVENT_TYPE).sum_horizontal() > 1).any():
                continue
            for is_used in patterns.group_by(_EVENT_TYPE).max().iter_rows(named=True):
                used_names = [name for name in names if is_used[name]]
                if len(used_names) > 1:
                    raise DataError(
                        f"{self.raw.label} has the {role} in {used_names[0]!r} in some rows, and in {used_names[1]!r} "
                        "in others. Write it under one name or, only if the other column is something else, name one "
                        f"with `--column {role}=NAME`."
                    )


def build_column_query(raw: RawTable, layout: Layout, name: str) -> ColumnQuery:
    """Return a function that evaluates an expression on the column `name` of the long rows, file by file."""

    def query_column(expression: pl.Expr) -> Iterator[tuple[str, pl.Series]]:
        for file_name, rows in _select_by_file(raw, layout, [select_column(name)], [expression]):
            yield f"{file_name}: {name!r}", rows.to_series()

    return query_column


def _select_by_file(
    raw: RawTable, layout: Layout, *selections: Sequence[pl.Expr]
) -> Iterator[tuple[str, pl.DataFrame]]:
    for part in raw.parts:
        with wrap_read_errors(part.location):
            rows = reduce(pl.LazyFrame.select, selections, layout.apply(part.frame, lambda _: ignore)).collect()
        yield redact_url(part.location), rows
