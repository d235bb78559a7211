"""An opened dataset on a runner, with its id types resolved: the context of every pass over the data."""

import gc
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from recoeval.allocator import release_free_memory
from recoeval.compiled import preload_libraries
from recoeval.config.ranking import Settings
from recoeval.engine.memory_guard import UNLIMITED, MemoryGuard, MemoryLimitError
from recoeval.engine.runners.base import Runner
from recoeval.engine.runners.concurrent import ConcurrentRunner, count_concurrent_shards
from recoeval.engine.runners.local import LocalRunner
from recoeval.engine.runners.memory import Footprint, compute_buffer_bytes, estimate_memory, estimate_row_count
from recoeval.engine.runners.replicating import ReplicatingRunner
from recoeval.engine.runners.sharded import MAX_FILTERED_READS, is_filtered, open_sharded_runner
from recoeval.engine.shard import Shard
from recoeval.errors import UsageError
from recoeval.inputs.columns.ids import IdSurvey, IdTypeMismatchError, unwrap_id_type_mismatch
from recoeval.inputs.dataset import Dataset
from recoeval.inputs.id_rules import IdRules
from recoeval.inputs.tables import locate_bad_file
from recoeval.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

# A smaller job finishes before Numba would have loaded.
_MIN_BYTES_TO_PRELOAD = 2**20
_TRIAL_SHARD_COUNTS = (1, MAX_FILTERED_READS // 2, MAX_FILTERED_READS)


@dataclass(frozen=True)
class Session:
    """The tables of a job, ready to be read.

    Attributes:
        settings: The parsed options.
        dataset: The tables.
        runner: Applies a function to each shard.
        items: The table of `--items` with canonical ids, if it is given.
        progress: Receives the steps inside a shard. It ignores them if the shards run on other machines.
    """

    settings: Settings
    dataset: Dataset
    runner: Runner
    items: pl.DataFrame | None
    progress: ProgressCallback = ignore_progress

    def get_only_shard(self) -> Shard:
        """Return the shard of a session that has one, as does any that was opened without a footprint."""
        (shard,) = self.runner.map(lambda shard: shard, "Reading")
        return shard

    def split_for_anchors(self, window_event_count: int | None) -> Session:
        """Return the session with concurrent shards, if that makes an item-to-item job on one local shard faster.

        Args:
            window_event_count: The number of events in the deciding window, or None if all are in it.
        """
        if not self.dataset.is_item_to_item or not isinstance(self.runner, LocalRunner):
            return self
        row_counts = {table.key: estimate_row_count(table) for table in self.dataset.sharded_tables}
        event_count = row_counts["events"] if window_event_count is None else window_event_count
        shard_count = count_concurrent_shards(event_count, sum(row_counts.values()))
        if shard_count == 1:
            return self
        logger.info("Splitting the events into %d concurrent shards", shard_count)
        return replace(self, runner=ConcurrentRunner(self.get_only_shard(), shard_count, self.progress))


def run_in_session[T](
    stages: Callable[[Session], T],
    settings: Settings,
    dataset: Dataset,
    progress: ProgressCallback,
    footprint: Footprint | None = None,
) -> T:
    """Open a session, and return the result of `stages` on it.

    `stages` is a function because it may run again: after a survey of all ids, if one contradicts the id types that
    were inferred from the first rows, and with more shards, if the job approaches its memory limit.

    Args:
        stages: The work to do.
        settings: The parsed options, which select the runner.
        dataset: The tables.
        progress: Receives the description of each step.
        footprint: What the job keeps in memory. Without it, the job runs as one local shard whatever its size.
    """
    if sum(file.size for table in dataset.tables for file in table.raw.files) > _MIN_BYTES_TO_PRELOAD:
        preload_libraries()
    with locate_bad_file(dataset.tables):
        if _uses_spark(settings, dataset, can_shard=footprint is not None):
            from recoeval.engine.runners.spark import open_spark_runner

            with open_spark_runner(dataset.sharded_tables, settings.scale, progress) as spark_runner:
                return _run_stages(stages, settings, dataset, spark_runner, progress)

        if footprint is None or not dataset.sharded_tables:
            return _run_stages(stages, settings, dataset, _build_local_runner(dataset, progress, UNLIMITED), progress)
        footprint = footprint._replace(has_anchors=dataset.is_item_to_item)
        return _run_within_memory_limit(stages, settings, dataset, progress, footprint)


def _run_within_memory_limit[T](
    stages: Callable[[Session], T],
    settings: Settings,
    dataset: Dataset,
    progress: ProgressCallback,
    footprint: Footprint,
) -> T:
    """Try the shard counts that need no temporary files under a guard, and then the count of the worst case."""
    estimate = estimate_memory(dataset.sharded_tables, settings.scale.memory_limit, footprint)

    def run_shards(shard_count: int, guard: MemoryGuard) -> T:
        if shard_count == 1:
            return _run_stages(stages, settings, dataset, _build_local_runner(dataset, progress, guard), progress)
        sharded = dataset.attach_users()
        buffer_bytes = compute_buffer_bytes(estimate.limit_bytes)
        with open_sharded_runner(sharded.sharded_tables, shard_count, buffer_bytes, progress, guard) as runner:
            return _run_stages(stages, settings, sharded, runner, progress)

    min_count = max(estimate.min_shard_count, settings.scale.shards or 1)
    trial_counts = [
        shard_count
        for shard_count in sorted({max(min_count, count) for count in _TRIAL_SHARD_COUNTS})
        if shard_count < estimate.shard_count
        and (shard_count == 1 or all(is_filtered(table, shard_count) for table in dataset.sharded_tables))
    ]
    if trial_counts:
        guard = MemoryGuard.from_limit(estimate.limit_bytes, estimate.query_bytes, has_anchors=footprint.has_anchors)
        for shard_count in trial_counts:
            try:
                return run_shards(shard_count, guard)
            except MemoryLimitError:
                logger.info("%d shard(s) would exceed %d bytes: starting again", shard_count, estimate.limit_bytes)
            # What the attempt has cached, or left in reference cycles, would count against the limit.
            if dataset.shard_caches:
                dataset.shard_caches.clear()
            gc.collect()
            release_free_memory()
    return run_shards(max(min_count, estimate.shard_count), UNLIMITED)


def _build_local_runner(dataset: Dataset, progress: ProgressCallback, guard: MemoryGuard) -> LocalRunner:
    return LocalRunner([*dataset.sharded_tables, *dataset.replicated_tables], progress, dataset.shard_caches, guard)


def _uses_spark(settings: Settings, dataset: Dataset, *, can_shard: bool) -> bool:
    scale = settings.scale
    has_spark_frame = any(table.raw.spark_frame is not None for table in dataset.sharded_tables)
    if has_spark_frame and (scale.engine == "local" or not can_shard):
        raise UsageError("A Spark DataFrame cannot be an input of a job that runs locally. Pass its toArrow().")
    return bool(dataset.sharded_tables and (has_spark_frame or scale.master or scale.engine == "spark"))


def _run_stages[T](
    stages: Callable[[Session], T], settings: Settings, dataset: Dataset, runner: Runner, progress: ProgressCallback
) -> T:
    """Run `stages` with the id types of the first rows and, if a later id contradicts them, with those of all ids."""
    if dataset.replicated_tables and not isinstance(runner, LocalRunner):
        runner = ReplicatingRunner(runner, dataset.replicated_tables)
    logger.info("Using %s with %d shard(s)", type(runner).__name__, runner.shard_count)
    runner.id_rules = IdRules.from_samples(dataset.tables)
    try:
        with unwrap_id_type_mismatch():
            return stages(_build_session(settings, dataset, runner, progress))
    except IdTypeMismatchError:
        logger.info("An id contradicts the type of the first rows: surveying all ids")
        runner.id_rules = _survey_ids(dataset, runner)
    return stages(_build_session(settings, dataset, runner, progress))


def _build_session(settings: Settings, dataset: Dataset, runner: Runner, progress: ProgressCallback) -> Session:
    items = None
    if dataset.items:
        items = runner.id_rules.canonicalize_frame("items", dataset.items.frame).drop_nulls("item").collect()
    return Session(settings, dataset, runner, items, ignore_progress if runner.is_remote else progress)


def _survey_ids(dataset: Dataset, runner: Runner) -> IdRules:
    item_survey = runner.id_rules.survey_frames({table.key: table.frame for table in dataset.unsharded_tables})
    return runner.id_rules.apply_surveys([*runner.map(_survey_shard, "Surveying ids"), item_survey])


def _survey_shard(shard: Shard) -> dict[str, IdSurvey]:
    return shard.id_rules.survey_frames(shard.frames)
