"""Reads the items of the users of `--examples`, by scoring those users again inside their shard."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from recoeval.compiled import FloatArray, Int64Array
from recoeval.engine.aggregates import ShardAggregates
from recoeval.engine.cohorts import Cohort
from recoeval.engine.gains import RelevanceRule
from recoeval.engine.list_runs import NO_TIMESTAMP
from recoeval.engine.matched_window import MatchedWindow
from recoeval.engine.plan import Plan
from recoeval.engine.scoring import score_shard
from recoeval.engine.shard import Shard
from recoeval.metrics.program import MetricProgram
from recoeval.pipeline.labels import restore_raw_ids
from recoeval.pipeline.user_lists import filter_shard, list_positives, list_slots, read_user_events, summarize_history

# The history, and the positives beside a short list, are cut at this length.
_MIN_DISPLAYED_ITEMS = 10


@dataclass(frozen=True, eq=False)
class ExampleReader:
    """Reads one query of each example. It can be pickled.

    Attributes:
        plan: The plan of the job.
        examples: The `example` number, canonical `user`, `selection`, `model` and `baseline` of each example.
        depth: The number of leading items to read from each list.
        history_relevance: Which earlier events form a user's history.
    """

    plan: Plan
    examples: pl.DataFrame
    depth: int
    history_relevance: RelevanceRule

    def read_items(self, shard: Shard) -> list[pl.DataFrame]:
        """Return one frame with the items of the examples whose users are in `shard`, or none if there are none.

        It has the columns of `schemas.EXAMPLE_ITEMS` without `title`, and each example's model as `candidate`.
        `item` is the canonical id, and `raw_item` the id as the inputs have it.
        """
        frames: list[pl.DataFrame] = []

        def read_window(window: MatchedWindow, cohort: Cohort) -> ShardAggregates:
            frames.extend(self._read_window(window))
            return ShardAggregates()

        score_shard(self._build_plan(), filter_shard(shard, self.examples["user"]), read_window)
        if not frames:
            return []
        items = pl.concat(frames, how="diagonal_relaxed")
        return [items.with_columns(raw_item=restore_raw_ids(items["item"], "item", shard.frames, shard.id_rules))]

    def _build_plan(self) -> Plan:
        """Return the job's plan, reduced to the leading slots in the deciding window."""
        plan = self.plan
        return replace(
            plan,
            # `per_item` makes the scan keep the items of the slots.
            options=plan.options.model_copy(update={"per_item": True}),
            ground_truth=replace(plan.ground_truth, windows=plan.windows[:1]),
            ks=[self.depth],
            program=MetricProgram.from_names(["hits"]),
            collects_items=False,
            features=None,
            evidence=None,
            tracks_returning=False,
        )

    def _read_window(self, window: MatchedWindow) -> list[pl.DataFrame]:
        shard = window.shard
        user_keys = shard.id_encoders["user"].encode_canonical(self.examples["user"])
        selected_queries = [
            (example, self._select_query(window, example, np.flatnonzero(is_user_query)))
            for example, user_key in zip(self.examples.to_dicts(), user_keys, strict=True)
            if (is_user_query := window.is_scored & (window.ground_truth.queries.user_keys == user_key)).any()
        ]
        query_indices = np.unique(np.array([query_index for _, query_index in selected_queries], np.int64))
        lists = pl.concat(
            list_slots(shard, hits, query_indices, self.depth).with_columns(model=pl.lit(model))
            for model, hits in window.hits.items()
        )
        events = read_user_events(shard, "train" if "train" in shard.frames else "events")
        events = events.filter(self.history_relevance.is_positive)
        frames = []
        for example, query_index in selected_queries:
            query_lists = lists.filter(query=query_index).drop("query")
            items = self._read_query(window, query_index, query_lists, events.filter(user=example["user"]))
            frames.append(items.with_columns(example=example["example"], candidate=pl.lit(example["model"])))
        return frames

    def _select_query(self, window: MatchedWindow, example: Mapping[str, Any], query_indices: Int64Array) -> int:
        """Return the query that shows the example's gain or loss most clearly. Of equal ones, return the latest."""
        gains = self._compute_discounted_recall(window, example["model"])
        if example["baseline"] is not None:
            gains -= self._compute_discounted_recall(window, example["baseline"])
        gains *= {"best": 1, "worst": -1, "sample": 0}[example["selection"]]
        order = np.lexsort([window.ground_truth.queries.timestamps[query_indices], gains[query_indices]])
        return int(query_indices[order[-1]])

    def _compute_discounted_recall(self, window: MatchedWindow, model: str) -> FloatArray:
        """Return each query's recall in the displayed slots, with NDCG's discount, shape `(query_count,)`."""
        hits = window.hits[model].hits
        discounts = (hits.position <= self.depth) / np.log2(hits.position + 1)
        sums = np.bincount(hits.query_index, discounts, len(window.ground_truth))
        return np.asarray(sums / np.maximum(window.labels.positive_counts, 1))

    def _read_query(
        self, window: MatchedWindow, query_index: int, lists: pl.DataFrame, user_events: pl.DataFrame
    ) -> pl.DataFrame:
        """Return the slots in `lists`, and the query's positives, history and anchor, each with its `role`."""
        shard, ground_truth = window.shard, window.ground_truth
        query_indices = np.array([query_index])
        history = summarize_history(user_events.filter(_is_history(window, query_index)))
        positives = list_positives(shard, ground_truth, window.labels, query_indices)
        positives = positives.with_columns(hit=pl.col("item").is_in(lists.filter("hit")["item"].implode()))
        positives = positives.sort("hit", "gain", "item", descending=[True, True, False])
        frames = {
            "list": lists.with_columns(seen_before=pl.col("item").is_in(history["item"].implode())),
            "positive": _truncate_items(positives.select("item", "hit"), max(self.depth, _MIN_DISPLAYED_ITEMS)),
            "history": _truncate_items(history.select("item"), _MIN_DISPLAYED_ITEMS),
        }
        if ground_truth.anchors is not None:
            anchor_keys = ground_truth.pairs.items[ground_truth.anchors.pair_indices[query_indices]]
            frames["anchor"] = shard.id_encoders["item"].decode_keys(anchor_keys).to_frame()
        return pl.concat(
            (rows.with_columns(role=pl.lit(role)) for role, rows in frames.items()), how="diagonal_relaxed"
        )


def _is_history(window: MatchedWindow, query_index: int) -> pl.Expr:
    """Return the predicate for the events in the training table, or else before the query or its window."""
    if "train" in window.shard.frames:
        return pl.lit(True)
    timestamp = int(window.ground_truth.queries.timestamps[query_index])
    return window.plan.windows[0].is_before if timestamp == NO_TIMESTAMP else pl.col("time").to_physical() < timestamp


def _truncate_items(items: pl.DataFrame, max_count: int) -> pl.DataFrame:
    """Return the first `max_count` rows with their `position`, and with the number of all rows as `total`."""
    return items.head(max_count).with_row_index("position", 1).with_columns(total=items.height)
