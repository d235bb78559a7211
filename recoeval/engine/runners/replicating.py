"""Adds tables that have no user, and so cannot be partitioned, to every shard of another runner."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import override

import polars as pl

from recoeval.engine.runners.base import Runner
from recoeval.engine.shard import Shard
from recoeval.inputs.tables import Table


class ReplicatingRunner(Runner):
    """Reads `tables` once, and gives each shard of `runner` all their rows, as a broadcast join does."""

    def __init__(self, runner: Runner, tables: list[Table]) -> None:
        self.shard_count = runner.shard_count
        self.is_remote = runner.is_remote
        self._runner = runner
        self._frames = {table.key: table.frame.collect() for table in tables}

    @override
    def map[T](self, function: Callable[[Shard], T], description: str, /) -> Iterable[T]:
        self._runner.id_rules = self.id_rules
        return self._runner.map(partial(_call_with_frames, function, self._frames), description)

    @override
    def map_streaming[T](self, function: Callable[[Shard], T], description: str, /) -> Iterable[T]:
        self._runner.id_rules = self.id_rules
        return self._runner.map_streaming(partial(_call_with_frames, function, self._frames), description)


def _call_with_frames[T](function: Callable[[Shard], T], frames: Mapping[str, pl.DataFrame], shard: Shard) -> T:
    return function(shard.add_frames({key: frame.lazy() for key, frame in frames.items()}))
