"""The three forms in which an operation is told its segments, and how each is made in torch."""

from typing import Literal

import torch
from torch import Tensor

Form = Literal["offsets", "sorted", "unsorted"]

PER_SEGMENT: dict[Form, tuple[bool, ...]] = {
    "offsets": (True, True),  # Starts and ends.
    "sorted": (True, True, False, False),  # Those, the groups, and the positions in sorted order.
    "unsorted": (True, False),  # Any tensor that is as long as the result, and the groups.
}
"""An operation's last inputs: whether each has a number for every segment, or for every value."""

BAD_OFFSETS = "offsets= must not fall, and must lie within the axis"
BAD_GROUPS = "groups= has a group that is negative, or not below group_count"


def sort_keys(index: Tensor, count: int) -> Tensor:
    """As narrow as they can be, which a radix sort is quicker for. None moves into the range."""
    dtype = torch.int16 if count < 2**15 - 1 else torch.int32 if count < 2**31 - 1 else torch.int64
    return index.clamp(-1, min(count, torch.iinfo(index.dtype).max)).to(dtype)


def sorted_order(keys: Tensor) -> Tensor:
    return keys.argsort(stable=True)


def sorted_offsets(keys: Tensor, order: Tensor, count: int) -> Tensor:
    groups = torch.arange(count + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(keys.contiguous(), groups, sorter=order)


def covering(offsets: Tensor, length: int) -> Tensor:
    """With two more segments, for the values before the first and after the last."""
    return torch.cat((offsets.new_zeros(1), offsets, offsets.new_full((1,), length)))


def segments_of_values(starts: Tensor, ends: Tensor, length: int) -> Tensor:
    """-1 before the first segment, and their count after the last."""
    positions = torch.arange(length, dtype=ends.dtype, device=ends.device)
    found = torch.searchsorted(ends.contiguous(), positions, right=True, out_int32=True)
    return found.masked_fill_(positions < starts[:1].sum(), -1)
