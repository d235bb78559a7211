"""The `Runner` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from recoeval.engine.shard import Shard
from recoeval.inputs.id_rules import IdRules


class Runner(ABC):
    """Divides a job's tables into shards, such that all rows of a user are in one shard.

    Attributes:
        shard_count: The number of shards, at least 1.
        is_remote: Whether the shards are processed on other machines, from which per-user rows do not return.
        id_rules: How the shards normalise ids. It is set before the first `map`, and again after a survey of the ids.
    """

    shard_count = 1
    is_remote = False
    id_rules: IdRules

    @abstractmethod
    def map[T](self, function: Callable[[Shard], T], description: str, /) -> Iterable[T]:
        """Apply `function` to each shard, and report `description` as the progress."""

    def map_streaming[T](self, function: Callable[[Shard], T], description: str, /) -> Iterable[T]:
        """Like `map`, for a `function` that streams the rows in little memory. A runner may then use fewer shards."""
        return self.map(function, description)
