"""The public contractions. Each states its axes as an equation, and runs that step by step."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.functions import Function, Input, applied
from tritensor.api.fusing import Fusion, Semiring, fusion
from tritensor.api.reductions.common import Dim, Out, Statistics
from tritensor.compat import torch_internals
from tritensor.core import scalars
from tritensor.core.tensors import Layout
from tritensor.ops.contract.call import ContractionCall, Pairing
from tritensor.ops.contract.equations import equation as equations
from tritensor.ops.contract.equations import pairings, paths
from tritensor.pytorch import dlpack
from tritensor.pytorch.routing import call, constant

_OPERAND = "An operand of any strides, or an array with `__dlpack__`."
_documented = with_arguments(
    {
        **dict.fromkeys(("a", "b", "input", "other"), _OPERAND),
        "arguments": 'An equation, such as "ij,jk->ik", and the operands. Or each operand followed '
        "by a list of its labels as ints, and last the result's list.",
        "optimize": "The order for three or more operands: the name of a search of opt_einsum, a "
        "path, an optimiser, or False for left to right. By default, the fastest by estimate.",
        "pairs": "Each is (axis of a, axis of b).",
        "dims": "How many of a's last axes meet b's first. Or a list of a's axes, and one of b's.",
        "axes": "NumPy's name for `dims`.",
        "dtype": "The result's, taken straight from the accumulator. It also allows operands of "
        "different dtypes.",
        "out": "Where to write: for each result, a tensor of its dtype and any layout.",
        "epilogue": "A function `(accumulator, *inputs)`, applied to each element before it is "
        "stored: in torch's elementwise operations, or `@triton.jit`.",
        "epilogue_inputs": "Tensors and numbers that broadcast to the result, for the epilogue. "
        "One may be `out` itself.",
        "derivative": "For autograd through a `@triton.jit` epilogue, a second such function that "
        "takes the same arguments and returns the derivative by each.",
        "semiring": 'How else to add and multiply: "max-plus", "min-plus", "max-times" or "log".',
        "reduce": "A statistic's name, a `Reducer`, or several, as `tritensor.reduce` takes them. "
        "They reduce the product after the epilogue, and it is neither rounded nor stored.",
        "dim": "The axes of the product that `reduce` takes. None is all of them.",
        "keepdim": "Whether those stay, with size 1.",
        "where": "A mask that broadcasts to the product. Where it is zero, `reduce` skips a value.",
    }
)


@_documented
def einsum(
    *arguments: Any,
    optimize: paths.Optimize = None,
    dtype: torch.dtype | None = None,
    out: Out = None,
    epilogue: Function | None = None,
    epilogue_inputs: Sequence[Input] = (),
    derivative: triton.JITFunction | None = None,
    semiring: Semiring | None = None,
    reduce: Statistics | None = None,
    dim: Dim = None,
    keepdim: bool = False,
    where: Tensor | None = None,
) -> Tensor | Any:
    """Einstein summation, as `torch.einsum`, without copies into matrix form.

    The result is dense, with its axes in the order that is fastest to write.

    Example:
        >>> scores = tt.einsum("bqhd,bkhd->bhqk", q, k)
    """
    text, operands = equation_and_operands(arguments)
    if optimize is not None:
        optimize = paths.checked(optimize)
        optimize = optimize if isinstance(optimize, (str, bool, tuple)) else constant(optimize)
    return run(
        pairings.of_einsum,
        text,
        operands,
        None,
        dtype,
        out,
        epilogue,
        epilogue_inputs,
        derivative,
        fusion(semiring, reduce, dim, keepdim, where),
        optimize,
    )


@_documented
def contract(
    a: Tensor,
    b: Tensor,
    pairs: Sequence[tuple[int, int]],
    *,
    dtype: torch.dtype | None = None,
    out: Out = None,
    epilogue: Function | None = None,
    epilogue_inputs: Sequence[Input] = (),
    derivative: triton.JITFunction | None = None,
    semiring: Semiring | None = None,
    reduce: Statistics | None = None,
    dim: Dim = None,
    keepdim: bool = False,
    where: Tensor | None = None,
) -> Tensor | Any:
    """Sum products over pairs of axes. The result has a's other axes, and then b's.

    Example:
        >>> product = tt.contract(a, b, [(1, 0)])
    """
    axes = tuple([scalars.integers(pair, "a pair of axes") for pair in pairs])
    return run(
        pairings.of_contract,
        axes,
        (a, b),
        "contiguous",
        dtype,
        out,
        epilogue,
        epilogue_inputs,
        derivative,
        fusion(semiring, reduce, dim, keepdim, where),
    )


@_documented
def tensordot(
    a: Tensor,
    b: Tensor,
    dims: int | Sequence[Any] | Tensor = 2,
    *,
    axes: int | Sequence[Any] | None = None,
    dtype: torch.dtype | None = None,
    out: Out = None,
    epilogue: Function | None = None,
    epilogue_inputs: Sequence[Input] = (),
    derivative: triton.JITFunction | None = None,
    semiring: Semiring | None = None,
    reduce: Statistics | None = None,
    dim: Dim = None,
    keepdim: bool = False,
    where: Tensor | None = None,
) -> Tensor | Any:
    """Sum products over some axes, as `torch.tensordot`. The result is contiguous."""
    given: Any = dims if axes is None else axes
    if isinstance(given, Tensor):
        given = given.item() if given.numel() == 1 else given.tolist()
    if isinstance(given, Sequence):
        sides = [side if isinstance(side, Sequence) else [side] for side in given]
        given = tuple([scalars.integers(side, "dims") for side in sides])
    else:
        (given,) = scalars.integers([given], "dims")
    return run(
        pairings.of_tensordot,
        given,
        (a, b),
        "contiguous",
        dtype,
        out,
        epilogue,
        epilogue_inputs,
        derivative,
        fusion(semiring, reduce, dim, keepdim, where),
    )


@_documented
def matmul(
    input: Tensor,
    other: Tensor,
    *,
    dtype: torch.dtype | None = None,
    out: Out = None,
    epilogue: Function | None = None,
    epilogue_inputs: Sequence[Input] = (),
    derivative: triton.JITFunction | None = None,
    semiring: Semiring | None = None,
    reduce: Statistics | None = None,
    dim: Dim = None,
    keepdim: bool = False,
    where: Tensor | None = None,
) -> Tensor | Any:
    """The matrix product, as `torch.matmul`. Batch axes broadcast without being expanded."""
    return run(
        pairings.of_matmul,
        None,
        (input, other),
        "contiguous",
        dtype,
        out,
        epilogue,
        epilogue_inputs,
        derivative,
        fusion(semiring, reduce, dim, keepdim, where),
    )


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """A view with permuted axes, as NumPy's. `opt_einsum` needs it of a back end.

    Args:
        a: A tensor, or an array with `__dlpack__`.
        axes: For each axis of the view, the axis of `a` that it is. By default, in reverse.
    """
    a = dlpack.as_tensor(a)
    return a.permute(tuple(reversed(range(a.dim())) if axes is None else axes))


def equation_and_operands(arguments: tuple[Any, ...]) -> tuple[str, tuple[Tensor, ...]]:
    """From any of the forms of einsum's arguments."""
    if len(arguments) < 2:
        raise ValueError(
            "einsum needs an equation and an operand, or an operand and its subscripts"
        )
    text, operands = arguments[0], arguments[1:]
    if type(text) is not str and hasattr(text, "shape"):
        output = arguments[-1] if len(arguments) % 2 else None
        text = equations.from_sublists(arguments[1::2], output)
        return text, arguments[: len(arguments) // 2 * 2 : 2]
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        return text, tuple(operands[0])
    return text, operands


def run(
    pairing: Pairing,
    axes: Any,
    operands: tuple[Tensor, ...],
    layout: Layout | str | None,
    dtype: torch.dtype | None = None,
    out: Out = None,
    epilogue: Function | None = None,
    epilogue_inputs: Sequence[Input] = (),
    derivative: triton.JITFunction | None = None,
    fused: Fusion | None = None,
    optimize: Any = None,
) -> Any:
    if not isinstance(epilogue_inputs, (tuple, list)):
        kind = type(epilogue_inputs).__name__
        raise TypeError(f"epilogue_inputs must be a sequence of tensors, got one {kind}")
    extras: Sequence[Any] = epilogue_inputs
    if epilogue is not None:
        epilogue, extras, _ = applied(epilogue, "epilogue", epilogue_inputs, operands, 1)
    if derivative is not None:
        derivative = constant(derivative)
    layout, count = layout if out is None else "given", len(extras)
    tf32 = allows_tf32() and not (fused is not None and fused.is_exact)
    arguments = pairing, axes, layout, tf32, dtype, epilogue, derivative, count, optimize
    if fused is not None:
        return fused.run(arguments, (*operands, *extras), out)
    return call(ContractionCall, arguments, (*operands, *extras), out)[0]


@torch_internals.constant_when_compiling
def allows_tf32() -> bool:
    """Dynamo cannot read the setting, though it guards every graph on it."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"
