"""The public contractions. Each states its axes as an equation, and runs that step by step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import torch
import triton
from torch import Tensor

from tritensor import dispatch, dtypes, operands
from tritensor.contraction import equation as equations
from tritensor.contraction import pairings
from tritensor.contraction.call import Request, describe, result_dtype
from tritensor.contraction.equation import Equation
from tritensor.contraction.ordering import order
from tritensor.reduction.reducers.arithmetic import multiply


class Options(TypedDict, total=False):
    dtype: torch.dtype | None
    """Of the result, which comes straight from the accumulator."""
    out: Tensor | None
    epilogue: triton.JITFunction | None
    """`epilogue(accumulator, *tiles)`, applied to each element before it is stored."""
    epilogue_inputs: Sequence[Tensor]
    """Tensors that broadcast to the result; the epilogue gets a tile of each."""


def einsum(*arguments: Any, **options: Unpack[Options]) -> Tensor:
    """Einstein summation, as `torch.einsum`. The result is dense, with axes in any order."""
    if len(arguments) < 2:
        raise ValueError(
            "einsum needs an equation and an operand, or an operand and its subscripts"
        )
    text, *tensors = arguments
    if isinstance(text, Tensor):
        output = arguments[-1] if len(arguments) % 2 else None
        text = equations.from_sublists(arguments[1::2], output)
        tensors = list(arguments[: len(arguments) // 2 * 2 : 2])
    elif len(tensors) == 1 and isinstance(tensors[0], list | tuple):
        tensors = list(tensors[0])
    return _contract(pairings.of_einsum, text, tensors, False, **options)


def contract(
    a: Tensor, b: Tensor, pairs: Sequence[tuple[int, int]], **options: Unpack[Options]
) -> Tensor:
    """Sum products over pairs of (axis of a, axis of b). a's other axes come first, then b's."""
    axes = tuple(dispatch.integers(pair, "a pair of axes") for pair in pairs)
    return _contract(pairings.of_contract, axes, [a, b], True, **options)


def tensordot(
    a: Tensor, b: Tensor, dims: Any = 2, *, axes: Any = None, **options: Unpack[Options]
) -> Tensor:
    """As `torch.tensordot`: `dims` is a number of axes, or a's axes and b's. NumPy says `axes`."""
    dims = dims if axes is None else axes
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, Sequence):
        sides = (side if isinstance(side, Sequence) else [side] for side in dims)
        dims = tuple(dispatch.integers(side, "dims") for side in sides)
    else:
        (dims,) = dispatch.integers([dims], "dims")
    return _contract(pairings.of_tensordot, dims, [a, b], True, **options)


def matmul(input: Tensor, other: Tensor, **options: Unpack[Options]) -> Tensor:
    """As `torch.matmul`. Batch axes broadcast without being expanded."""
    return _contract(pairings.of_matmul, None, [input, other], True, **options)


class _Call(NamedTuple):
    operands: tuple[int, ...]
    request: Request


def _contract(
    pairing: Callable[[Any, Sequence[Sequence[int]]], Equation],
    axes: Any,
    tensors: list[Tensor],
    contiguous: bool,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    epilogue: triton.JITFunction | None = None,
    epilogue_inputs: Sequence[Tensor] = (),
) -> Tensor:
    if torch.compiler.is_compiling():  # Keeps the planning out of the trace.
        options = dtype, out, epilogue, epilogue_inputs
        return torch.compiler.disable(_contract)(pairing, axes, tensors, contiguous, *options)
    try:
        forms = tuple([(tensor.shape, tensor.dtype) for tensor in tensors])
    except AttributeError:
        for tensor in tensors:
            operands.signature(tensor)
        raise
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    *earlier, last = _calls(pairing, axes, forms, contiguous, dtype, epilogue, allows_tf32)
    if len(tensors) == 1 and dtype is None and out is None and epilogue is None:
        view = _as_view(tensors[0], last.request.equation)
        if view is not None:
            return view
    live = dict(enumerate(tensors))
    for number, call in enumerate(earlier, len(tensors)):
        inputs = [live.pop(i) for i in call.operands]
        (live[number],) = dispatch.run(describe, inputs, (call.request,))
    if isinstance(epilogue_inputs, Tensor):
        raise TypeError("epilogue_inputs must be a sequence of tensors, got one tensor")
    inputs = [*(live[i] for i in last.operands), *epilogue_inputs]
    return dispatch.run(describe, inputs, (last.request,), out)[0]


@functools.lru_cache(4096)
def _calls(
    pairing: Callable[[Any, Sequence[Sequence[int]]], Equation],
    axes: Any,
    forms: tuple[tuple[torch.Size, torch.dtype], ...],
    contiguous: bool,
    dtype: torch.dtype | None,
    epilogue: triton.JITFunction | None,
    allows_tf32: bool,
) -> list[_Call]:
    shapes, input_dtypes = [shape for shape, _ in forms], [dtype for _, dtype in forms]
    equation = pairing(axes, shapes)
    result = result_dtype(equation, input_dtypes, dtype)
    # Intermediates are at least as wide as the operands, so that only the last step narrows.
    carried = dtypes.promote(result, *input_dtypes)
    steps = order(equation, shapes, epilogue is not None)
    calls = []
    for step in steps:
        is_last = step is steps[-1]
        request = Request(
            step.equation,
            result if is_last else carried,
            contiguous and is_last,
            allows_tf32,
            epilogue if is_last else None,
        )
        inputs = step.operands
        if step.factor is not None:
            request = request._replace(epilogue=multiply, factor_labels=step.factor_labels)
            inputs += (step.factor,)
        calls.append(_Call(inputs, request))
    return calls


def _as_view(tensor: Tensor, equation: Equation) -> Tensor | None:
    """An equation that sums nothing only picks and permutes elements, so torch returns a view."""
    labels = list(equation.inputs[0])
    if set(labels) != set(equation.output):
        return None
    for label in equation.output:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            tensor = tensor.diagonal(0, first, second)
            labels = [k for i, k in enumerate(labels) if i not in (first, second)] + [label]
    return tensor.permute([labels.index(label) for label in equation.output])
