"""A scan's arguments once they are checked."""

from collections.abc import Sequence
from typing import NamedTuple

from tritensor.ops.reduce.operation import Reduce


class ScanArguments(NamedTuple):
    reduction: Reduce
    """What each prefix gets: one statistic along one axis, or along none of a scalar's."""
    reverse: bool = False
    exclusive: bool = False
    is_seeded: bool = False
    """Whether the last input is a recurrence's state before its first step."""
    is_keyed: bool = False
    """Whether it is each value's segment instead, at whose change the scan restarts."""

    def without_key[T](self, per_input: Sequence[T]) -> tuple[T, ...]:
        return tuple(per_input[: len(per_input) - self.is_keyed])
