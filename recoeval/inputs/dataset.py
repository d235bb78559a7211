"""Opens the tables of a ranking job."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from recoeval.config.ranking import Settings
from recoeval.config.reading import INPUT_NAMES, ReadSettings
from recoeval.config.values import Duration
from recoeval.diagnostics import Diagnostic
from recoeval.errors import UsageError, build_unknown_name_error, format_values
from recoeval.inputs.columns.roles import match_columns
from recoeval.inputs.formats.frames import is_spark_frame
from recoeval.inputs.metadata import InputMetadata
from recoeval.inputs.opening.anchors import ANCHOR_KEY, validate_anchor_options
from recoeval.inputs.opening.attributes import open_attributes
from recoeval.inputs.opening.events import map_events, select_events_since
from recoeval.inputs.opening.ignored_labels import remove_ignored_labels
from recoeval.inputs.opening.joining import (
    attach_users,
    build_basket_fields,
    build_id_fields,
    resolve_key_roles,
    validate_join_columns,
    validate_requests_have_users,
)
from recoeval.inputs.opening.recommendations import map_recommendations
from recoeval.inputs.opening.score_models import OpenedScoreModel, is_score_model, open_score_model
from recoeval.inputs.opening.time_columns import build_time_field
from recoeval.inputs.opening.unmapped import UnmappedTable
from recoeval.inputs.opening.value_columns import build_value_field
from recoeval.inputs.sources import Source
from recoeval.inputs.tables import Field, Table, locate_bad_file
from recoeval.inputs.time_selection import resolve_time_selection

# What the engine has computed from one event log, by a key of its choice.
type ShardCaches = dict[Hashable, Any]


@dataclass
class SharedEvents:
    """An event log that several jobs use. It is read once, from `since` on.

    Attributes:
        same_window: Whether the jobs have one window, so that they can also share what is computed from the events.
        tables: The loaded tables with their caches, by the columns that were read.
    """

    source: Source
    since: datetime | None = None
    same_window: bool = False
    unmapped: UnmappedTable | None = None
    tables: dict[Hashable, tuple[Table, ShardCaches]] = field(default_factory=dict)

    def load_table(self, events: Table) -> tuple[Table, ShardCaches | None]:
        """Return `events` in memory, and their caches if the jobs can share them."""
        columns = tuple((name, field.source) for name, field in events.reading.fields.items())
        if columns not in self.tables:
            events = select_events_since(events, self.since)
            with locate_bad_file([events]):
                self.tables[columns] = replace(events, loaded=events.frame.collect().lazy()), {}
        table, caches = self.tables[columns]
        return table, caches if self.same_window else None


@dataclass(frozen=True)
class Sources:
    """The inputs as the user passed them. `recommendations` is keyed by model name."""

    events: Source
    recommendations: Mapping[str, Source]
    train: Source = None
    users: Source = None
    items: Source = None


@dataclass(frozen=True)
class Dataset:
    """The opened inputs of a job.

    Attributes:
        key_roles: The roles that form a list's key.
        joins_by_request_id: Whether a list's positives are the events with its request id.
        window_lengths: The lengths of the windows, if the events have timestamps.
        diagnostics: What was removed while the tables were opened.
        score_models: The models that score every item, by the key of their table in `recommendations`.
        event_copies: The names of the tables of recommendations that are also the event log.
    """

    events: Table | None
    recommendations: list[Table]
    train: Table | None
    users: Table | None
    items: Table | None
    key_roles: tuple[str, ...]
    joins_by_request_id: bool
    window_lengths: tuple[Duration, ...]
    shard_caches: ShardCaches | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    score_models: dict[str, OpenedScoreModel] = field(default_factory=dict)
    event_copies: frozenset[str] = frozenset()

    @property
    def per_request(self) -> bool:
        """Whether a user may have several lists."""
        return self.key_roles != ("user",)

    @property
    def is_item_to_item(self) -> bool:
        """Whether each list is for an anchor item, and answers every request for that item."""
        return self.key_roles == ANCHOR_KEY

    @property
    def sharded_tables(self) -> list[Table]:
        """The tables that are partitioned by user."""
        replicated_keys = {table.key for table in self.replicated_tables}
        recommendations = [table for table in self.recommendations if table.key not in replicated_keys]
        return [table for table in (self.events, *recommendations, self.train, self.users) if table]

    @property
    def replicated_tables(self) -> list[Table]:
        """The tables without users that every shard reads in full."""
        return [table for table in self.recommendations if self.is_item_to_item or table.id_samples.keys() == {"item"}]

    @property
    def unsharded_tables(self) -> list[Table]:
        """The tables of items, which are read in this process."""
        return [*filter(None, [self.items]), *(model.items for model in self.score_models.values())]

    @property
    def tables(self) -> list[Table]:
        """All tables."""
        return [*self.sharded_tables, *self.replicated_tables, *self.unsharded_tables]

    def describe_tables(self) -> list[InputMetadata]:
        """Return the metadata of every input."""
        tables = (*self.sharded_tables, *self.replicated_tables, self.items)
        inputs = [self.score_models.get(table.key, table) for table in tables if table]
        return [InputMetadata(**table.describe_table()) for table in inputs]

    def get_model_table(self, model: Any) -> Table:
        """Return the table whose key is `model.table_key`."""
        return next(table for table in self.recommendations if table.key == model.table_key)

    def get_id_table(self, model: Any, role: str) -> Table:
        """Return the table with the model's ids of `role`."""
        score_model = self.score_models.get(model.table_key)
        return score_model.items if score_model and role == "item" else self.get_model_table(model)

    def attach_users(self) -> Dataset:
        """Return the dataset with a user for each request of each model, by which rows can be sharded."""
        if not self.events:
            return self
        donors = [self.events, *(table for table in self.recommendations if table.key not in self.score_models)]
        return replace(self, recommendations=[attach_users(table, donors) for table in self.recommendations])


def open_dataset(
    settings: Settings,
    sources: Sources,
    since: Callable[[tuple[Duration, ...]], datetime | None] = lambda _: None,
    *,
    with_scores: bool = False,
    per_user_only: bool = False,
) -> Dataset:
    """Open all inputs and map their columns to roles.

    Args:
        settings: The job's options.
        sources: The inputs.
        since: Returns, for the window lengths, the time before which the job needs no event.
        with_scores: Whether to read scores that do not affect the order.
        per_user_only: Whether to ignore request ids.
    """
    reading = settings.reading
    has_horizon = bool(settings.ground_truth.horizon)
    validate_input_names(reading, sources)
    unmapped_lists = [
        _open_recommendations(source, name, reading)
        for name, source in sources.recommendations.items()
        if not is_score_model(source)
    ]
    score_models = [
        open_score_model(source, name, reading)
        for name, source in sources.recommendations.items()
        if is_score_model(source)
    ]
    if has_horizon and score_models and not unmapped_lists:
        raise UsageError("`--horizon` starts at the timestamp of each list, and embeddings or scores have none.")
    unmapped_events = _open_events(sources.events, reading)
    key_roles, joins_by_id = resolve_key_roles(
        None if per_user_only else unmapped_events, unmapped_lists, has_horizon=has_horizon
    )
    basket = settings.ground_truth.basket
    if key_roles == ANCHOR_KEY and score_models:
        raise UsageError("Embeddings and score matrices rank items for users, so score them apart from anchor tables.")
    if key_roles == ANCHOR_KEY and unmapped_events:
        validate_anchor_options(settings.ground_truth, unmapped_lists[0].raw.label)
    elif basket and key_roles != ANCHOR_KEY:
        raise UsageError(
            "`--basket` is for item-to-item lists: a table with an anchor column and no user column. Name that column "
            "with `--column anchor=NAME`."
        )
    per_request = key_roles != ("user",)
    request_as_user = joins_by_id and not any(
        table and table.find_role("user") for table in (unmapped_events, *unmapped_lists)
    )
    window_lengths, selects_by_time = resolve_time_selection(
        settings, per_request=per_request, has_train=sources.train is not None
    )

    copies = [table for table in unmapped_lists if unmapped_events and _is_same_input(table, unmapped_events, sources)]
    reads_time = selects_by_time or has_horizon
    if joins_by_id and unmapped_events and unmapped_events.find_role("time"):
        # Timestamps show which events precede their request, and what the user had seen by then.
        has_timed_lists = any(
            table.find_role("time") for table in unmapped_lists if all(table is not copy for copy in copies)
        )
        reads_time = reads_time or has_timed_lists or settings.ground_truth.seen == "drop"

    recommendations = []
    for table in unmapped_lists:
        key_fields = build_id_fields(table, key_roles, request_as_user=request_as_user)
        if per_request and reads_time and not table.is_item_to_item and (time_column := table.find_role("time")):
            key_fields["time"] = build_time_field(table, time_column)
        attribute_names = get_attribute_names(settings, "recs")
        recommendations.append(
            map_recommendations(
                table, key_fields, attribute_names, model_column=reading.model_column, with_scores=with_scores
            )
        )

    events = shard_caches = None
    diagnostics = []
    if unmapped_events:
        event_keys = key_roles if joins_by_id else ["user"]
        if basket:
            id_fields = build_basket_fields(unmapped_events, basket)
        else:
            id_fields = build_id_fields(unmapped_events, event_keys, unmapped_lists, request_as_user=request_as_user)
        reads_time = reads_time or sources.train is not None
        # A user's history before a basket is selected by time.
        reads_time |= bool(basket) and settings.ground_truth.seen == "drop"
        events = _map_events(unmapped_events, id_fields, settings, reads_time, get_attribute_names(settings, "events"))
        if settings.scoring.value:
            events = events.add_role("value", build_value_field(unmapped_events, settings.scoring.value))
        if reading.ignore_label:
            diagnostics.append(
                remove_ignored_labels(unmapped_events, get_label_column(events), copies, reading.ignore_label)
            )
        for recommendations_table in recommendations:
            validate_join_columns(events, recommendations_table, reading)
        if isinstance(sources.events, SharedEvents):
            events, shard_caches = sources.events.load_table(events)
        # What is computed once from shared events must not depend on the needs of the first job.
        if selects_by_time and shard_caches is None:
            events = select_events_since(events, since(window_lengths))
        events = attach_users(events, recommendations)
        if events.user_donor and settings.scoring.average == "users":
            validate_requests_have_users(events)

    train = None
    if sources.train is not None:
        unmapped_train = UnmappedTable.open(sources.train, "train", reading, "events")
        if basket and not unmapped_train.find_role("user"):
            train_fields = build_basket_fields(unmapped_train, basket)
        else:
            train_fields = build_id_fields(unmapped_train, ["user"], unmapped_lists)
        train = _map_events(unmapped_train, train_fields, settings, True)

    users, items = open_attribute_tables(sources, settings)
    tables_by_model = {table.name: table for table in (*recommendations, *(model.users for model in score_models))}
    recommendations = [tables_by_model[name] for name in sources.recommendations]
    dataset = Dataset(
        events,
        recommendations,
        train,
        users,
        items,
        key_roles,
        joins_by_id,
        window_lengths,
        shard_caches,
        diagnostics,
        {model.users.key: model for model in score_models},
        frozenset(table.name for table in copies),
    )
    validate_column_names(reading, dataset.tables)
    return dataset.attach_users() if settings.scoring.population == "listed" else dataset


def validate_column_names(settings: ReadSettings, tables: Sequence[Table]) -> None:
    """Reject a `--column` or `--model-column` that no table has, since the typo would silently change the result."""
    assignments = [(f"--column {column}", column.side, column.name) for column in settings.list_columns()]
    if settings.model_column:
        assignments.append((f"--model-column {settings.model_column}", "", settings.model_column))
    for option, side, name in assignments:
        scope = (
            tables
            if side in ("", "events", "recs")
            else [table for table in tables if table.name in (side, f"items of {side}")]
        )
        names = (
            column for table in scope for column in [*table.raw.sample.columns, *table.reading.layout.sample.columns]
        )
        columns = list(dict.fromkeys(filter(str.isprintable, names)))
        if scope and name.lower() not in ("none", "row") and not match_columns(name, columns):
            raise UsageError(f"`{option}` names a column that no input has. They have: {format_values(columns, 40)}.")


def validate_input_names(settings: ReadSettings, sources: Sources) -> None:
    """Reject an option for an unknown model, unless the job is one of several that each score other models."""
    is_partial = isinstance(sources.events, SharedEvents) and sources.events.same_window
    if sources.recommendations and not is_partial:
        known_names = [*sources.recommendations, *INPUT_NAMES]
        for name in settings.list_input_names():
            if name not in known_names:
                raise build_unknown_name_error("input", name, known_names)


def _open_recommendations(source: Source, name: str, settings: ReadSettings) -> UnmappedTable:
    table = UnmappedTable.open(source, name, settings, "recs")
    if table.is_item_to_item and table.raw.spark_frame is not None:
        # The driver sends the entire table to every shard.
        return UnmappedTable.open(table.raw.spark_frame.toArrow(), name, settings, "recs")
    return table


def _open_events(source: Source, settings: ReadSettings) -> UnmappedTable | None:
    if not isinstance(source, SharedEvents):
        return None if source is None else UnmappedTable.open(source, "events", settings, "events")
    source.unmapped = source.unmapped or UnmappedTable.open(source.source, "events", settings, "events")
    # Each job may add steps to its own copy of the layout.
    layout = source.unmapped.layout
    return replace(source.unmapped, layout=replace(layout, steps=list(layout.steps)))


def _map_events(
    table: UnmappedTable,
    id_fields: dict[str, Field],
    settings: Settings,
    reads_time: bool,
    attribute_names: Sequence[str] = (),
) -> Table:
    roles = ["type", "relevance", "quantity"]
    if reads_time:
        roles.append("time")
    if settings.ground_truth.min_rating is not None:
        roles.append("rating")
    positive_types = {event_type.name.removesuffix(".0") for event_type in settings.ground_truth.positive}
    return map_events(table, id_fields, roles, attribute_names, positive_types)


def open_attribute_tables(sources: Sources, settings: Settings) -> tuple[Table | None, Table | None]:
    """Open the users table and the items table. Each is None if it is not among `sources`."""
    names = [*settings.breakdowns, *settings.scoring.features]
    users = None if sources.users is None else open_attributes(sources.users, "user", settings.reading, names)
    catalog = sources.items.toArrow() if is_spark_frame(sources.items) else sources.items
    items = None if catalog is None else open_attributes(catalog, "item", settings.reading, names)
    return users, items


def get_attribute_names(settings: Settings, side: str) -> list[str]:
    """Return the names in `--by` that may be columns of the table `side`."""
    return [name.removeprefix(f"{side}.") for name in settings.breakdowns]


def get_label_column(events: Table) -> str:
    """Return the column to which `--ignore-label` applies."""
    for role in ("relevance", "rating"):
        if events.has_role(role):
            return events.get_source_column(role)
    raise UsageError(
        f"`--ignore-label` needs a relevance or rating column, which {events.label} lacks. "
        "Name it with `--column relevance=NAME`."
    )


def _is_same_input(recommendations: UnmappedTable, events: UnmappedTable, sources: Sources) -> bool:
    if events.raw.query or recommendations.raw.query:
        return events.raw.query == recommendations.raw.query
    if locations := events.raw.absolute_locations:
        return locations == recommendations.raw.absolute_locations
    source = sources.events.source if isinstance(sources.events, SharedEvents) else sources.events
    return sources.recommendations[recommendations.name] is source
