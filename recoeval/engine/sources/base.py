"""The `RecommendationSource` interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import polars as pl

from recoeval import limits
from recoeval.compiled import Int64Array
from recoeval.engine.ground_truth import GroundTruth, WindowLabels
from recoeval.engine.key_encoder import KeyEncoder
from recoeval.engine.scan.matches import Matches
from recoeval.engine.scan.row_storage import RowStorage
from recoeval.engine.scan.scanner import Scanner
from recoeval.engine.shard import Shard


@dataclass(frozen=True)
class MatchContext:
    """The queries that a source must answer.

    Attributes:
        shard: The users' rows of every table, and the encoders that turn ids into keys.
        ground_truth: The queries, and the items to look for in each query's list.
        slot_depths: How many leading items of each list are read from `Matches.slots` once the seen items are dropped,
            shape `(query_count,)`. Empty if no metric reads them.
        window_index: The window being scored, for a source whose lists depend on it.
        item_collector: If set, a source that scans all its items adds their keys, to spare a separate pass.
        match_depth: The last position at which a match is read once the seen items are dropped, in either order of its
            tie. A source may omit later matches, and then says so in `Matches.depth`.
        model: The name of the model, which selects its labels.
        row_storage: The scanner's buffers, which the scans of several models can use one after another.
        finds_repeated_items: Whether a table's scan counts the lists that hold an item twice.
        finds_rank_gaps: Whether it sets `Matches.rank_gaps`.
    """

    shard: Shard
    ground_truth: GroundTruth
    slot_depths: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))
    window_index: int = 0
    item_collector: KeyEncoder | None = None
    match_depth: int = limits.MAX_K
    model: str = ""
    row_storage: RowStorage = field(default_factory=RowStorage)
    finds_repeated_items: bool = False
    finds_rank_gaps: bool = False

    @property
    def labels(self) -> WindowLabels:
        """The labels of the window, for a source that depends on it. Such a source may drop the seen items itself."""
        return self.ground_truth.get_labels(self.window_index, self.model)

    @property
    def scanner(self) -> Scanner:
        """The scanner that turns ranked lists into `Matches`, with the common rules for order, ties and repeats."""
        encoder, pairs = self.ground_truth.queries.encoder, self.ground_truth.pairs
        slot_depths = self.slot_depths
        if len(slot_depths) and len(self.labels.is_seen):
            # Any of a query's pairs may be a seen item that is dropped from its list.
            slot_depths = slot_depths + np.diff(pairs.starts) * (slot_depths > 0)
        return Scanner(
            self.shard, encoder, pairs, slot_depths, self.row_storage, self.finds_repeated_items, self.finds_rank_gaps
        )


class RecommendationSource(ABC):
    """One model's ranked lists. Instances are immutable and can be pickled, since shards may run on other machines."""

    # Whether `find_matches` must be called for each window. Otherwise its result serves all windows.
    depends_on_window: ClassVar[bool] = False
    # Whether `find_matches` fills `MatchContext.item_collector`.
    collects_items: ClassVar[bool] = False
    # Whether the lists are computed on request and hold the entire catalogue, so that every slot has a cost.
    computes_lists: ClassVar[bool] = False

    @abstractmethod
    def find_matches(self, context: MatchContext) -> Matches:
        """Return each query's list length, and the positions of its ground-truth items in that list."""

    def find_items(self, shard: Shard) -> pl.DataFrame:
        """Return an `item` column with the canonical ids that this source adds to the catalogue. By default none."""
        return shard.decode_item_keys(KeyEncoder())
