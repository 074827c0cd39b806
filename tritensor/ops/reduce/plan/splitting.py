"""Shares a long walk out among blocks, where arithmetic and not memory sets the pace."""

from tritensor.core.device import Device
from tritensor.core.layout import ceil_div
from tritensor.ops.reduce.plan.planner import MAX_SPLITS

MAX_PARTIAL_BYTES = 64 * 2**20
MOST_STEPS = 256  # Rounding errors grow with the steps that one state takes in turn.
_MOST_WAVES = 8


def split_count(
    tiles: int, steps: int, block_cost: int, blocks: int, split_bytes: int, device: Device
) -> int:
    """The one whose last wave of `blocks` ends soonest. A block costs some steps of its own."""

    def time(splits: int) -> int:
        return ceil_div(tiles * splits, blocks) * (ceil_div(steps, splits) + block_cost)

    affordable = min(MAX_PARTIAL_BYTES, device.scratch_limit) // max(split_bytes, 1)
    most = max(min(steps, affordable, MAX_SPLITS), 1)
    least = min(ceil_div(steps, MOST_STEPS) or 1, most)
    waves = ceil_div(tiles * least, blocks)
    fills = (n * blocks // max(tiles, 1) for n in range(waves, waves + _MOST_WAVES))
    return min([least, *(min(max(splits, least), most) for splits in fills)], key=time)
