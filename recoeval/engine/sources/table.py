"""Recommendations that are read from a table."""

from dataclasses import dataclass
from typing import ClassVar, override

import polars as pl

from recoeval.engine.scan.matches import Matches
from recoeval.engine.shard import ModelTable, Shard
from recoeval.engine.sources.base import MatchContext, RecommendationSource
from recoeval.engine.survey import find_distinct_items


@dataclass(frozen=True)
class TableSource(RecommendationSource):
    """One model's rows in a table of recommendations.

    Attributes:
        table: The rows to scan.
        reads_scores: Whether to read a score beside the rank, to detect lists in reverse order.
        drops_self: Whether to drop an item whose id is the id of its query.
    """

    collects_items: ClassVar[bool] = True

    table: ModelTable
    reads_scores: bool = False
    drops_self: bool = False

    @override
    def find_matches(self, context: MatchContext) -> Matches:
        queries = context.ground_truth.queries
        return context.scanner.match_table(
            self.table,
            queries.key_roles,
            read_scores=self.reads_scores,
            drop_self=self.drops_self,
            items=context.item_collector,
            key_runs=queries.list_runs.pop(self.table, None),
        )

    @override
    def find_items(self, shard: Shard) -> pl.DataFrame:
        return find_distinct_items(self.table, shard)
