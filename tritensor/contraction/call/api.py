"""The public contractions. Each states its axes as an equation, and runs that step by step."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import torch
import triton
from torch import Tensor

from tritensor import operands
from tritensor.contraction.call import equation as equations
from tritensor.contraction.call import pairings, paths
from tritensor.contraction.call.steps import ContractionCall, Pairing
from tritensor.integration import dlpack, routing
from tritensor.operation import Layout
from tritensor.pinning import pinned


class Options(TypedDict, total=False):
    dtype: torch.dtype | None
    """Of the result, which comes straight from the accumulator."""
    out: Tensor | None
    epilogue: triton.JITFunction | None
    """`epilogue(accumulator, *tiles)`, applied to each element before it is stored."""
    epilogue_inputs: Sequence[Tensor]
    """Tensors that broadcast to the result; the epilogue gets a tile of each."""
    derivative: triton.JITFunction | None
    """Takes the epilogue's arguments, and returns its derivative by each."""


def einsum(*arguments: Any, optimize: paths.Optimize = None, **options: Unpack[Options]) -> Tensor:
    """Einstein summation, as `torch.einsum`. The result is dense, with axes in any order.

    Three or more operands are contracted in the order that is estimated to be fastest, unless
    `optimize` names a search of opt_einsum, or is a path or an optimiser for opt_einsum.
    """
    if optimize is not None:
        return einsum_into(None, arguments, {**options, "optimize": paths.checked(optimize)})
    return einsum_into(None, arguments, options)


def einsum_into(layout: Layout | None, arguments: tuple[Any, ...], options: Any) -> Tensor:
    if len(arguments) < 2:
        raise ValueError(
            "einsum needs an equation and an operand, or an operand and its subscripts"
        )
    text, tensors = arguments[0], arguments[1:]
    if type(text) is not str and hasattr(text, "shape"):
        output = arguments[-1] if len(arguments) % 2 else None
        text = equations.from_sublists(arguments[1::2], output)
        tensors = arguments[: len(arguments) // 2 * 2 : 2]
    elif len(tensors) == 1 and isinstance(tensors[0], list | tuple):
        tensors = tuple(tensors[0])
    return _contract(pairings.of_einsum, text, tensors, layout, **options)


def contract(
    a: Tensor, b: Tensor, pairs: Sequence[tuple[int, int]], **options: Unpack[Options]
) -> Tensor:
    """Sum products over pairs of (axis of a, axis of b). a's other axes come first, then b's."""
    axes = tuple(operands.integers(pair, "a pair of axes") for pair in pairs)
    return _contract(pairings.of_contract, axes, (a, b), "contiguous", **options)


def tensordot(
    a: Tensor, b: Tensor, dims: Any = 2, *, axes: Any = None, **options: Unpack[Options]
) -> Tensor:
    """As `torch.tensordot`: `dims` is a number of axes, or a's axes and b's. NumPy says `axes`."""
    dims = dims if axes is None else axes
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, Sequence):
        sides = (side if isinstance(side, Sequence) else [side] for side in dims)
        dims = tuple(operands.integers(side, "dims") for side in sides)
    else:
        (dims,) = operands.integers([dims], "dims")
    return _contract(pairings.of_tensordot, dims, (a, b), "contiguous", **options)


def matmul(input: Tensor, other: Tensor, **options: Unpack[Options]) -> Tensor:
    """As `torch.matmul`. Batch axes broadcast without being expanded."""
    return _contract(pairings.of_matmul, None, (input, other), "contiguous", **options)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """A view with permuted axes, as NumPy's. `opt_einsum` needs it of a back end."""
    a = dlpack.as_tensor(a)
    return a.permute(tuple(reversed(range(a.dim())) if axes is None else axes))


def _contract(
    pairing: Pairing,
    axes: Any,
    tensors: tuple[Tensor, ...],
    layout: Layout | str | None,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    epilogue: triton.JITFunction | None = None,
    epilogue_inputs: Sequence[Tensor] = (),
    derivative: triton.JITFunction | None = None,
    optimize: Any = None,
) -> Tensor:
    if not isinstance(epilogue_inputs, tuple | list):
        kind = type(epilogue_inputs).__name__
        raise TypeError(f"epilogue_inputs must be a sequence of tensors, got one {kind}")
    layout, extras = layout if out is None else "given", len(epilogue_inputs)
    if epilogue is not None:
        epilogue, derivative = pinned(epilogue), pinned(derivative)
    arguments = pairing, axes, layout, allows_tf32(), dtype, epilogue, derivative, extras, optimize
    return routing.call(ContractionCall, arguments, (*tensors, *epilogue_inputs), out)[0]


def allows_tf32() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


# Dynamo cannot read the setting, though it guards every graph on it. The public decorator that
# says so would import Dynamo, which takes a second.
allows_tf32._dynamo_marked_constant = True  # type: ignore[attr-defined]
