"""A scan's arguments once they are checked."""

from typing import NamedTuple

from tritensor.ops.reduce.operation import Reduce


class ScanArguments(NamedTuple):
    reduction: Reduce
    """What each prefix gets: one statistic along one axis, or along none of a scalar's."""
    reverse: bool = False
    exclusive: bool = False
    is_seeded: bool = False
    """Whether the last input is a recurrence's state before its first step."""
