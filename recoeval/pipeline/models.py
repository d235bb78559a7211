"""Finds the models in the tables of recommendations."""

from collections import Counter
from functools import partial

import polars as pl

from recoeval import limits
from recoeval.config.ranking import DEFAULT_K
from recoeval.engine.aggregates import sum_counts
from recoeval.engine.shard import ModelTable
from recoeval.engine.sources.anchors import AnchorTableSource
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.sources.scores import ScoreSource
from recoeval.engine.sources.table import TableSource
from recoeval.engine.survey import count_values, find_max_list_length
from recoeval.errors import DataError, UsageError, format_count, format_values
from recoeval.inputs.score_models import validate_ids
from recoeval.inputs.tables import Table
from recoeval.pipeline.session import Session
from recoeval.storage.files import get_natural_sort_key


def find_model_tables(session: Session) -> list[ModelTable]:
    """Return one model for each table, or for each value of its `--model-column`."""
    tables = session.dataset.recommendations
    needs_prefix = sum(table.has_role("model") for table in tables) > 1
    models = []
    for table in tables:
        has_stable_order = table.raw.has_stable_order
        if table.has_role("model"):
            prefix = f"{table.name}/" if needs_prefix else ""
            values = _list_models(session, table)
            models += [ModelTable(prefix + value.strip(), table.key, value, has_stable_order) for value in values]
        else:
            models.append(ModelTable(table.name, table.key, has_stable_order=has_stable_order))
    if duplicates := [name for name, count in Counter(model.name for model in models).items() if count > 1]:
        raise UsageError(f"Two models are named {format_values(duplicates)}. Rename one.")
    return models


def build_source(session: Session, model: ModelTable, *, reads_scores: bool = False) -> RecommendationSource:
    """Return the source of one of `find_model_tables`. `reads_scores` is that of `TableSource`."""
    drops_self = session.settings.ground_truth.drop_self
    score_model = session.dataset.score_models.get(model.table_key)
    if session.dataset.is_item_to_item:
        return AnchorTableSource(model, reads_scores)
    if score_model is None:
        return TableSource(model, reads_scores, drops_self)
    items = score_model.items
    item_ids = session.runner.id_rules.canonicalize_frame(items.key, items.frame).collect()["item"]
    validate_ids(item_ids, f"The normalized item ids of {model.name}")
    return ScoreSource(score_model.model, item_ids, model, drops_self, session.progress)


def _list_models(session: Session, table: Table) -> list[str]:
    counts = sum_counts(
        session.runner.map_streaming(partial(count_values, table.key, "model"), "Finding models"), "rows"
    )
    unnamed_count = int(counts.filter(pl.col("value").fill_null("").str.strip_chars() == "")["rows"].sum())
    if unnamed_count:
        raise DataError(
            f"{table.label}: {table.get_source_column('model')!r} is empty in {format_count(unnamed_count, 'row')}. "
            "Name the model of every row."
        )
    if counts.height > limits.MAX_MODELS:
        raise UsageError(
            f"`--model-column` splits {table.label} into {counts.height:,} models, above the limit of "
            f"{limits.MAX_MODELS}."
        )
    return sorted(counts["value"], key=get_natural_sort_key)


def find_default_k(session: Session, models: list[ModelTable]) -> int:
    """Return `DEFAULT_K`, or the length of the longest list of `models` if that is less."""
    score_models = session.dataset.score_models
    max_length = max([1, *(len(score_model.model.item_ids) for score_model in score_models.values())])
    models = [model for model in models if model.table_key not in score_models]
    if max_length >= DEFAULT_K or not models:
        return min(max_length, DEFAULT_K)
    measure = partial(find_max_list_length, models, session.dataset.key_roles, DEFAULT_K)
    for length in session.runner.map(measure, "Measuring lists"):
        max_length = max(max_length, length)
        if max_length >= DEFAULT_K:
            return DEFAULT_K
    return max_length
