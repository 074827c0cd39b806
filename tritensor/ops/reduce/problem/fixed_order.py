"""The order in which a batch-invariant reduction reads its inputs.

It is fixed by what all batches share: which axes are reduced, their sizes and the dtypes. Kept
sizes, strides, alignment and tuning have no say in it.
"""

import math
from collections.abc import Sequence

from tritensor.core.labelling import Labelling
from tritensor.core.tensors import VECTOR_BYTES, TensorSpec
from tritensor.ops.reduce.problem.reduction import FixedOrder


def choose(labelling: Labelling, inputs: Sequence[TensorSpec]) -> FixedOrder:
    last = labelling.last_label
    if last is None or last in labelling.output:
        return FixedOrder("outer")
    sizes = [
        dict(zip(k, s.shape, strict=True)) for k, s in zip(labelling.inputs, inputs, strict=True)
    ]
    along = [i for i, by_label in enumerate(sizes) if by_label.get(last, 1) > 1]
    if not along or any(labelling.inputs[i].index(last) < len(inputs[i].shape) - 1 for i in along):
        return FixedOrder("inner")
    widest = VECTOR_BYTES // max(inputs[i].dtype.itemsize for i in along)
    return FixedOrder("inner", math.gcd(sizes[along[0]][last], widest), tuple(along))


def misfits(inputs: Sequence[TensorSpec], fixed: FixedOrder) -> list[int]:
    """The inputs whose layout does not allow the loads of a fixed order."""
    _, vector, loaded = fixed

    def fits(spec: TensorSpec) -> bool:
        *slower, fastest = (s for n, s in zip(spec.shape, spec.strides, strict=True) if n != 1)
        start = spec.misalignment // spec.dtype.itemsize
        return 0 in spec.shape or (fastest == 1 and math.gcd(vector, start, *slower) == vector)

    return [i for i in loaded if not fits(inputs[i])]
