"""The operators of torch that `accelerate` can take, each with the function that stands in."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.api import contractions, distances, scans
from tritensor.api.accelerating import normalisations, scatters
from tritensor.api.reductions import extrema, spreads, sums
from tritensor.core import dtypes
from tritensor.core.device import INTERPRETED
from tritensor.core.tensors import Layout
from tritensor.jit.arithmetic import add, multiply
from tritensor.jit.elements import Value
from tritensor.ops.contract.equations import pairings

Signature = tuple[Any, ...]
"""The first operand's dtype, and each operand's shape."""

_INEXACT = frozenset(
    (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
)
_FLOATS = frozenset(dtype for dtype in _INEXACT if dtype.is_floating_point)
_WIDE_FLOATS = frozenset((torch.float32, torch.float64))
_NUMBERS = _INEXACT | {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


@dataclass(frozen=True, eq=False)
class Substitute:
    overload: str
    function: Callable[..., Any]
    """Takes the operator's arguments. A composite's takes its result's layout before them."""
    signature: Callable[..., Signature]
    """Takes the operator's positional arguments."""
    dtypes: frozenset[torch.dtype]
    """Among these, torch's CUDA kernel serves every dtype that the function does."""
    is_product: bool = False
    is_composite: bool = False
    """Whether autograd records torch's steps, and not the operator."""
    torchs_launches: int = 1
    is_pairwise: bool = False
    """Whether its work is that of all pairs of points, however few bytes they take."""
    is_atomic: bool = False
    """Whether torch's kernel adds by atomics, and its deterministic one is far slower."""

    @property
    def is_required(self) -> bool:
        return self.is_atomic and torch.are_deterministic_algorithms_enabled()

    @property
    def name(self) -> str:
        return (
            self.overload.partition(".")[0]
            .removeprefix("linalg_")
            .strip("_")
            .removeprefix("native_")
            .removeprefix("fused_")
            .removesuffix("_data")
            .removesuffix("_forward")
        )


def _of_first(x: Tensor, *others: Any) -> Signature:
    return x.dtype, x.shape


def _of_factors(a: Tensor, b: Tensor, *others: Any) -> Signature:
    return a.dtype, a.shape, b.shape


def _after_addend(addend: Tensor, a: Tensor, b: Tensor) -> Signature:
    return a.dtype, a.shape, b.shape


def _of_list(equation: str, operands: Sequence[Tensor]) -> Signature:
    return operands[0].dtype if operands else None, *[operand.shape for operand in operands]


def _of_source(x: Tensor, dim: int, index: Tensor, source: Tensor, *others: Any) -> Signature:
    return source.dtype, source.shape, x.shape


def _product(equation: str, a: Tensor, b: Tensor, **options: Any) -> Tensor:
    return contractions.run(pairings.of_blas, equation, (a, b), "contiguous", **options)


def _added_product(
    equation: str,
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    beta: complex = 1,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    if addend.dtype != a.dtype:
        raise TypeError(f"the addend is {addend.dtype}, but the factors are {a.dtype}")
    if alpha == beta == 1:
        return _product(equation, a, b, out=out, epilogue=add, epilogue_inputs=(addend,))
    weights = [
        a.new_full((), weight, dtype=dtypes.accumulator(a.dtype)) for weight in (alpha, beta)
    ]
    epilogue = _weighted_sum if beta else _weighted_total
    return _product(equation, a, b, out=out, epilogue=epilogue, epilogue_inputs=(addend, *weights))


@triton.jit
def _weighted_sum(total: Value, addend: Value, alpha: Value, beta: Value) -> Value:
    return add(multiply(alpha, total), multiply(beta, addend))


@triton.jit
def _weighted_total(total: Value, addend: Value, alpha: Value, beta: Value) -> Value:
    """A weight of zero hides even NaN."""
    return multiply(alpha, total)


def _einsum(layout: Layout, equation: str, operands: Sequence[Tensor], path: Any = None) -> Tensor:
    return contractions.run(pairings.of_einsum, equation, (*operands,), layout)


def _tensordot(layout: Layout, a: Tensor, b: Tensor, *axes: Sequence[int]) -> Tensor:
    return contractions.run(pairings.of_tensordot, tuple(map(tuple, axes)), (a, b), layout)


def _cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return distances.cdist(x1, x2, p)


def _norm(x: Tensor, p: float | None, *others: Any, **options: Any) -> Tensor:
    return spreads.vector_norm(x, 2 if p is None else p, *others, **options)


def _reduction(function: Callable[..., Any], overloads: str, **fields: Any) -> list[Substitute]:
    fields.setdefault("dtypes", _NUMBERS | {torch.bool})
    return [Substitute(overload, function, _of_first, **fields) for overload in overloads.split()]


def _blas(equation: str, plain: str, added: str) -> list[Substitute]:
    """Compiled code calls the `out` forms."""
    kinds = (_product, _of_factors, plain), (_added_product, _after_addend, added)
    return [
        Substitute(overload, functools.partial(function, equation), signature, _INEXACT, True)
        for function, signature, overloads in kinds
        for overload in overloads.split()
    ]


def _with_backward(
    function: Any, backward: Any, overload: str, suffix: str = ""
) -> list[Substitute]:
    """A backward operator's first argument is the gradient, which has the input's shape."""
    return [
        *_reduction(function, overload, dtypes=_FLOATS),
        *_reduction(backward, f"{overload}_backward{suffix}", dtypes=_FLOATS),
    ]


def _softmax(name: str) -> list[Substitute]:
    forward = functools.partial(normalisations.softmax, name)
    backward = functools.partial(normalisations.softmax_backward, name)
    return _with_backward(forward, backward, f"_{name}", "_data")


def _scan(function: Callable[..., Any], **fields: Any) -> list[Substitute]:
    return _reduction(normalisations.of_contiguous(function), function.__name__, **fields)


def _scatter(function: Callable[..., Tensor], overloads: str) -> list[Substitute]:
    """Each also in place."""
    names = [overload.partition(".") for overload in overloads.split()]
    return [
        Substitute(
            f"{name}{'_' * in_place}{dot}{suffix}",
            functools.partial(function, in_place),
            _of_source,
            _NUMBERS,
            is_atomic=True,
        )
        for name, dot, suffix in names
        for in_place in (False, True)
    ]


_RMS_NORM = _with_backward(
    normalisations.rms_norm, normalisations.rms_norm_backward, "_fused_rms_norm"
)
SUBSTITUTES = {
    substitute.overload: substitute
    for substitute in (
        *_blas("ik,kj->ij", "mm mm.out", "addmm addmm.out"),
        *_blas("bik,bkj->bij", "bmm bmm.out", "baddbmm baddbmm.out"),
        *_blas("bik,bkj->ij", "", "addbmm"),
        *_blas("ik,k->i", "mv", "addmv"),
        *_blas("k,k->", "dot", ""),
        Substitute("einsum", _einsum, _of_list, _INEXACT, True, True, torchs_launches=3),
        Substitute("tensordot", _tensordot, _of_factors, _INEXACT, True, True, torchs_launches=2),
        Substitute("_cdist_forward", _cdist, _of_factors, _WIDE_FLOATS, is_pairwise=True),
        *_reduction(sums.sum, "sum.dim_IntList"),
        *_reduction(sums.nansum, "nansum"),
        *_reduction(sums.mean, "mean.dim"),
        *_reduction(sums.prod, "prod prod.dim_int"),
        *_reduction(sums.logsumexp, "logsumexp", torchs_launches=8),
        *_reduction(sums.count_nonzero, "count_nonzero.dim_IntList", torchs_launches=3),
        *_reduction(sums.any, "any any.dim any.dims"),
        *_reduction(sums.all, "all all.dim all.dims"),
        *_reduction(extrema.amax, "amax"),
        *_reduction(extrema.amin, "amin"),
        *_reduction(extrema.aminmax, "aminmax"),
        *_reduction(extrema.max, "max max.dim"),
        *_reduction(extrema.min, "min min.dim"),
        *_reduction(extrema.argmax, "argmax", dtypes=_NUMBERS),
        *_reduction(extrema.argmin, "argmin", dtypes=_NUMBERS),
        *_reduction(spreads.var, "var.correction"),
        *_reduction(spreads.std, "std.correction"),
        *_reduction(spreads.var_mean, "var_mean.correction"),
        *_reduction(spreads.std_mean, "std_mean.correction"),
        *_reduction(spreads.vector_norm, "linalg_vector_norm"),
        *_reduction(_norm, "norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype"),
        *_softmax("softmax"),
        *_softmax("log_softmax"),
        *_with_backward(
            normalisations.layer_norm, normalisations.layer_norm_backward, "native_layer_norm"
        ),
        *_with_backward(
            normalisations.group_norm, normalisations.group_norm_backward, "native_group_norm"
        ),
        *_RMS_NORM * (not INTERPRETED),  # torch has these kernels on a GPU alone.
        *_scan(scans.cumsum),
        *_scan(scans.cumprod),
        *_scan(scans.logcumsumexp, dtypes=_INEXACT),
        *_scan(scans.cummax),
        *_scan(scans.cummin),
        *_reduction(scatters.segment_reduce, "segment_reduce"),
        *_scatter(scatters.index_reduce, "index_add index_reduce"),
        *_scatter(scatters.scatter_reduce, "scatter_add scatter_reduce.two"),
    )
}
