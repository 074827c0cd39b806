"""`reduce`, of which every other reduction is a case."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.functions import Function, Input, applied
from tritensor.api.reductions.common import (
    MEANINGS,
    Dim,
    Out,
    Statistics,
    as_returned,
    result_count,
    run,
    wanted,
)
from tritensor.api.segments import Groups
from tritensor.core import scalars
from tritensor.pytorch.routing import constant

MAPPING = {
    "map": "Makes one value from one value of each input, by torch's elementwise operations or as "
    "a `@triton.jit` function. The inputs' broadcast is never stored.",
    "derivative": "For autograd through a `@triton.jit` map, a second such function that takes the "
    "same arguments and returns the derivative by each.",
    "dtype": "Each value is cast to this: as it is loaded, or with `map` after that.",
}
_MEANINGS = (
    MEANINGS
    | MAPPING
    | {
        "inputs": "A tensor, or with `map` several tensors and numbers that broadcast together.",
        "statistics": 'The name of a reduction, such as "var", or a `Reducer`; or several.',
        "apply": "Makes a result for each value, from that value, each result of its slice's "
        "statistics, and one value of each of `apply_inputs`. It is written as `map` is.",
        "apply_inputs": "Tensors and numbers that broadcast to the values.",
    }
)


@with_arguments(_MEANINGS)
def reduce(
    inputs: Tensor | Sequence[Input],
    statistics: Statistics,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    map: Function | None = None,
    derivative: triton.JITFunction | None = None,
    apply: Function | None = None,
    apply_inputs: Sequence[Input] = (),
    correction: float = 1,
    ord: float = 2,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Out = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """One or several statistics, from one read of the inputs.

    One statistic with one result gives a tensor. Otherwise all results come in a tuple, in order.
    `correction`, `ord` and `initial` go to the statistics that take them. With `apply`, the one
    result has the values' shape.

    Example:
        >>> low, high, variance = tt.reduce(x, ("amin", "amax", "var"), dim=0)
        >>> centred = tt.reduce(x, "mean", 0, apply=lambda x, mean: x - mean)
    """
    tensors: Any = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    numbers = (
        scalars.number(correction, "correction"),
        scalars.number(ord, "ord"),
        None if initial is None else scalars.number(initial, "initial"),
    )
    python_numbers: tuple[int, ...] = ()
    if map is not None:
        map, tensors, python_numbers = applied(map, "map", tensors)
    functions = map, constant(derivative), python_numbers
    if not isinstance(apply_inputs, list | tuple) or (apply is None and len(apply_inputs) > 0):
        raise TypeError("apply_inputs must be a sequence of further arguments for apply=")
    application = None
    if apply is not None:
        application = applied(apply, "apply", apply_inputs, tensors, 1 + result_count(statistics))
    results = run(
        tensors,
        wanted(statistics),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
        *functions,
        applied=application,
    )
    return as_returned(results, statistics) if apply is None else results[0]
