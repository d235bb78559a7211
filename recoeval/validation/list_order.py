"""Checks that the order of the lists is the one that their scores suggest."""

from collections.abc import Callable
from functools import partial

import polars as pl

from recoeval.config.reading import ReadSettings
from recoeval.engine.runners.base import Runner
from recoeval.engine.shard import ModelTable, Shard
from recoeval.errors import DataError
from recoeval.inputs.columns.values import ignore
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.fields import STATED_SCORE
from recoeval.inputs.probes import scan_probes
from recoeval.inputs.tables import Table

_PROBE_ROWS = 2_000
# Reading the scores of a table with fewer probe-sized chunks costs less than probing it.
_MIN_CHUNKS_TO_PROBE = 1_000
_MAX_FALLING_CORRELATION = -0.1
# Business rules reorder a few served lists.
_MAX_DISAGREEING_SHARE = 0.01


def may_be_reversed(dataset: Dataset, model: ModelTable) -> bool:
    """Return whether the scan must read the scores beside the ranks, to count the lists in reverse order.

    A large columnar table is spared that if the score falls with the rank in the model's rows at evenly spaced probes.
    """
    table = dataset.get_model_table(model)
    if not table.has_role(STATED_SCORE):
        return False
    if table.raw.is_parsed_from_text or table.raw.spark_frame is not None:
        return True
    slices, row_count = scan_probes(table.raw, _PROBE_ROWS)
    if row_count < _MIN_CHUNKS_TO_PROBE * _PROBE_ROWS:
        return True
    probes = [_read_model_rows(table, model, raw_rows) for raw_rows in slices]
    correlation = pl.corr(pl.col("rank").cast(pl.Float64), pl.col(STATED_SCORE).cast(pl.Float64))
    results = pl.concat(pl.collect_all(probe.select(pl.len(), correlation=correlation) for probe in probes))
    correlations = results.filter(pl.col("len") > 0)["correlation"]
    return correlations.is_empty() or not (correlations < _MAX_FALLING_CORRELATION).fill_null(False).all()


def _read_model_rows(table: Table, model: ModelTable, raw_rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return the long rows of `model` among some stored rows of its `table`, without validating them."""
    return model.select_rows(table.reading.apply(raw_rows, lambda _: ignore))


def count_ascending_lists(dataset: Dataset, runner: Runner, model: ModelTable) -> tuple[int, int]:
    """Count the lists whose score may be a rank: a whole number that rises from row to row.

    Returns:
        The number of such lists, and that of all lists with several rows. Both are 0 if that cannot be the majority.
    """
    table = dataset.get_model_table(model)
    if table.has_role("rank") or not table.has_role("score"):
        return 0, 0
    first_scores = _read_model_rows(table, model, table.raw.sample.lazy()).select(pl.col("score").cast(pl.Float64))
    is_fraction = first_scores.collect().to_series() % 1 != 0
    if 2 * is_fraction.sum() > len(is_fraction):
        return 0, 0
    # Lists that are written best first show it in adjacent rows, which is far cheaper than grouping them.
    rising_count, adjacent_count = _sum_over_shards(runner, partial(_count_rising_rows, model, dataset.key_roles))
    if 4 * rising_count < adjacent_count:
        return 0, 0
    return _sum_over_shards(runner, partial(_count_rising_lists, model, dataset.key_roles))


def _sum_over_shards(runner: Runner, count: Callable[[Shard], pl.DataFrame]) -> tuple[int, int]:
    matching_count, total_count = pl.concat(runner.map(count, "Reading scores")).sum().row(0)
    return matching_count, total_count


def _count_rising_rows(model: ModelTable, key_roles: tuple[str, ...], shard: Shard) -> pl.DataFrame:
    is_same_list = pl.all_horizontal(pl.col(role) == pl.col(role).shift() for role in key_roles)
    is_rising = is_same_list & (pl.col("score") > pl.col("score").shift())
    return shard.scan_raw(model).select(rising=is_rising.sum(), adjacent=is_same_list.sum()).collect()


def _count_rising_lists(model: ModelTable, key_roles: tuple[str, ...], shard: Shard) -> pl.DataFrame:
    score = pl.col("score").cast(pl.Float64)
    is_rising = (score.diff() > 0).all() & (score % 1 == 0).all()
    lists = shard.scan_raw(model).group_by(key_roles).agg(pl.len(), is_rising=is_rising)
    return lists.filter(pl.col("len") > 1).select(pl.sum("is_rising"), pl.len()).collect()


def validate_logged_order(table: Table, key_roles: tuple[str, ...], settings: ReadSettings) -> None:
    """Raise `DataError` if a table that is also the event log has positions and scores that disagree.

    The position then is where the live model showed the item, and the score is the prediction to evaluate.
    """
    if not table.has_role(STATED_SCORE) or settings.get_column_names("rank", "recs"):
        return
    keys = [*key_roles, "model"] if table.has_role("model") else list(key_roles)
    rises = pl.col(STATED_SCORE).cast(pl.Float64).sort_by("rank", STATED_SCORE, descending=[False, True]).diff() > 0
    lists = table.frame.group_by(keys).agg(disagrees=rises.any())
    disagreeing_count, list_count = lists.select(pl.sum("disagrees"), pl.len()).collect().row(0)
    if disagreeing_count > _MAX_DISAGREEING_SHARE * list_count:
        rank, score = table.get_source_column("rank"), table.get_source_column(STATED_SCORE)
        position = f"the position {rank!r}" if rank.isprintable() else "the position in the list"
        raise DataError(
            f"{table.label} is both the event log and the recommendations, and {position} disagrees with the score "
            f"{score!r} in {disagreeing_count:,} of {list_count:,} lists. To evaluate the score, pass "
            "`--column recs.rank=none`. To evaluate the logged order, pass `--column recs.score=none`."
        )
