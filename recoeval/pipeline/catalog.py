"""The size of each model's catalogue."""

from collections.abc import Iterable, Mapping
from functools import partial

import polars as pl

from recoeval.engine.shard import ModelTable
from recoeval.engine.sources.base import RecommendationSource
from recoeval.engine.survey import find_distinct_items
from recoeval.pipeline.session import Session


def count_catalog_items(
    session: Session, sources: Mapping[str, RecommendationSource], collected_items: Mapping[str, pl.DataFrame]
) -> dict[str, int]:
    """Return each source's number of catalogue items.

    The catalogue is the items of the events, of `--items` and of that source alone, so that no other model changes
    its values.

    Args:
        session: The job's tables.
        sources: The sources by model name.
        collected_items: The items of those models whose scan has already collected them.
    """
    if catalog_size := session.settings.scoring.catalog_size:
        return dict.fromkeys(sources, catalog_size)
    common_items = find_known_items(session)
    sizes = {}
    for model, source in sources.items():
        if model in collected_items:
            model_items: Iterable[pl.DataFrame] = [collected_items[model]]
        else:
            model_items = session.runner.map(source.find_items, "Counting items")
        sizes[model] = _concat_distinct_items([common_items, *model_items]).height
    return sizes


def find_known_items(session: Session) -> pl.DataFrame:
    """Return an `item` column with the distinct canonical ids of the events, of `--train` and of `--items`."""
    frames: list[pl.DataFrame] = [] if session.items is None else [session.items]
    for table in filter(None, [session.dataset.events, session.dataset.train]):
        frames += session.runner.map_streaming(
            partial(find_distinct_items, ModelTable("", table.key)), "Counting items"
        )
    return _concat_distinct_items(frames)


def _concat_distinct_items(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frame.select("item") for frame in frames).unique()
