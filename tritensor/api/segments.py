"""Takes `offsets=`, `groups=` and `group_count=`, for any function that has them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.core import scalars
from tritensor.ops.segment import indices
from tritensor.ops.segment.call import SegmentCall, check_index
from tritensor.pytorch import dlpack
from tritensor.pytorch.routing import Kind, call

MEANINGS = {
    "offsets": "n + 1 rising positions along `dim`, which cut it into n segments.",
    "groups": "The group of each position along `dim`, in any order; or a `Groups`.",
    "group_count": "How many groups there are, unless `groups` is a `Groups`.",
}


class Groups:
    """Groups that are sorted once, for many calls. Pass it as `groups=`.

    Args:
        index: Each value's group, as int32 or int64. Later changes to it have no effect.
        count: How many groups there are.

    Example:
        >>> edges = tt.Groups(targets, node_count)
        >>> totals = tt.sum(messages, 0, groups=edges)
    """

    def __init__(self, index: Tensor, count: int) -> None:
        index = dlpack.as_tensor(index)
        check_index("groups", index.shape, index.dtype)
        count = _checked_count(count, index)
        self.keys = indices.sort_keys(index, count)
        self.order = indices.sorted_order(self.keys)
        self.offsets = indices.sorted_offsets(self.keys, self.order, count)


Segments = tuple[Tensor | None, Tensor | Groups | None, int | None]
"""`offsets`, `groups` and `group_count`."""


def call_by_segments(
    kind: Kind, arguments: tuple[Any, ...], inputs: Sequence[Tensor], out: Any, segments: Segments
) -> Sequence[Tensor]:
    """As `routing.call`, which it is if no segments are given."""
    offsets, groups, count = segments
    if groups is None and count is None:
        if offsets is None:
            return call(kind, arguments, inputs, out)
        given: tuple[Tensor, ...] = (offsets,)
    elif offsets is not None or groups is None or (count is None) != isinstance(groups, Groups):
        raise TypeError("pass one of offsets=, groups= with group_count=, or a Groups as groups=")
    elif isinstance(groups, Groups):
        given = groups.keys, groups.order, groups.offsets
    else:
        groups = dlpack.as_tensor(groups)
        # As a size, the count may vary within one compiled graph.
        given = groups, groups.new_empty(()).expand(_checked_count(count, groups))
    return call(SegmentCall, (kind, arguments, len(given)), (*inputs, *given), out)


def _checked_count(count: Any, groups: Tensor) -> int:
    if isinstance(count, bool) or not isinstance(count, (int, torch.SymInt)):
        (count,) = scalars.integers((count,), "the count of groups")
    if count < 0 or (count == 0 and groups.numel() > 0):
        raise ValueError(f"the count of groups must be positive, got {count}")
    return count
