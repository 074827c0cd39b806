"""Takes a user's map or epilogue, and its inputs, in the form that a call holds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.core import scalars
from tritensor.jit.tracing.recording import record
from tritensor.pytorch import dlpack
from tritensor.pytorch.routing import constant

Function = Callable[..., Any]
Input = Tensor | float

_INT32 = range(-(2**31), 2**31)


class Applied(NamedTuple):
    function: Any
    inputs: tuple[Tensor, ...]
    """With those that the function closes over."""
    python_numbers: tuple[int, ...]
    """Which of them were given as such."""


def applied(
    function: Any,
    role: str,
    inputs: Sequence[Input],
    operands: Sequence[Tensor] = (),
    made: int = 0,
) -> Applied:
    """The function's first arguments, `made` in number, come from the `operands`."""
    if hasattr(function, "arg_names"):  # Dynamo can ask nothing else of a `@triton.jit` function.
        function = constant(function)
    elif callable(function):
        formula, captured = record(function, made + len(inputs))
        function, inputs = tuple(formula), [*inputs, *captured]
    else:
        raise TypeError(f"{role} must be a function, got {function!r}")
    return Applied(function, *as_tensors(inputs, role, operands))


def as_tensors(
    inputs: Sequence[Input], role: str, operands: Sequence[Tensor] = ()
) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
    """All as tensors, and which of them were numbers."""
    numbers = tuple([i for i, each in enumerate(inputs) if scalars.is_number(each)])
    given: list[Any] = [*inputs]
    if numbers:
        others = [each for each in (*operands, *inputs) if not scalars.is_number(each)]
        if not others:
            raise TypeError(f"at least one input of the {role} must be a tensor")
        for i in numbers:
            given[i] = _as_tensor(given[i], [*map(dlpack.as_tensor, others)])
    return tuple(given), numbers


def _as_tensor(number: Any, others: Sequence[Tensor]) -> Tensor:
    """Of 32 bits, unless it needs 64 or meets a tensor that has them."""
    number = number if isinstance(number, (int, float)) else number.item()
    if isinstance(number, bool):
        dtype = torch.bool
    elif isinstance(number, int):
        dtype = torch.int32 if _INT32.start <= number < _INT32.stop else torch.int64
    else:
        is_wide = any(other.dtype in (torch.float64, torch.complex128) for other in others)
        dtype = torch.float64 if is_wide else torch.float32
    return torch.full((), number, dtype=dtype, device=others[0].device)
