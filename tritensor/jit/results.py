"""Stores finished values, through the user's epilogue if there is one."""

import triton
import triton.language as tl

from tritensor.jit.elements import Element, decode, encode
from tritensor.jit.memory import load, store
from tritensor.jit.static import Static, static


class Outputs(Static):
    """The tensors that are addressed by result position: results, then epilogue inputs."""

    elements: tuple[Element, ...]
    vectors: tuple[int, ...]
    """For each, the width of an aligned access along `axis` of a tile."""
    epilogue: triton.JITFunction | None = None
    axis: int = 1

    @property
    def widest_vector(self) -> int:
        return max(self.vectors)


@triton.jit
def store_results(
    values: tl.tuple, outputs: tl.tuple, offsets: tl.tuple, mask: tl.tensor, OUTPUTS: tl.constexpr
) -> None:
    AXIS: tl.constexpr = OUTPUTS.axis
    if OUTPUTS.epilogue is not None:
        tiles: tl.tuple = ()
        for i in tl.static_range(1, len(outputs)):
            stored = load(
                outputs[i], offsets[i], mask, static(OUTPUTS.elements[i]), OUTPUTS.vectors[i], AXIS
            )
            tiles += (decode(stored, static(OUTPUTS.elements[i])),)
        values = (OUTPUTS.epilogue(values[0], *tiles),)
    for i in tl.static_range(len(values)):
        stored = encode(values[i], static(OUTPUTS.elements[i]))
        store(outputs[i], offsets[i], stored, mask, OUTPUTS.vectors[i], AXIS)
