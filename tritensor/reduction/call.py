"""Checks the arguments of a reduction and describes it as a problem."""

import math
from typing import Any

import torch
import triton

from tritensor import dtypes
from tritensor.layout import Axis, TensorSpec, broadcast_shapes, wrap_axes
from tritensor.reduction import statistics
from tritensor.reduction.problem import Computation, Reduction, arrange
from tritensor.reduction.reducer import Reducer, require_jit


def describe(
    inputs: tuple[TensorSpec, ...],
    out: tuple[TensorSpec, ...] | None,
    wanted: tuple[str | Reducer, ...],
    dim: int | tuple[int, ...] | None,
    keepdim: bool,
    dtype: torch.dtype | None,
    map: triton.JITFunction | None,
    masked: bool,
    parameters: tuple[tuple[str, Any], ...],
) -> Reduction:
    """`inputs` end with the mask if `masked`. `dim=None` is every axis, and `()` is none."""
    operands = inputs[:-1] if masked else inputs
    _check_operands(operands, map, inputs[-1] if masked else None)
    shape = broadcast_shapes([spec.shape for spec in operands])
    strides = [spec.broadcast_strides(shape, "where=") for spec in inputs]
    axes = [Axis(size, tuple(own[i] for own in strides)) for i, size in enumerate(shape)]
    dims = range(len(shape)) if dim is None else (dim if isinstance(dim, tuple) else (dim,))
    reduced = sorted(wrap_axes(dims, len(shape)))[: len(shape)]
    kept = [i for i in range(len(shape)) if i not in reduced]

    common = dtypes.promote(*(spec.dtype for spec in operands))
    if dtype is not None:
        _check_dtype(dtype)
    request = statistics.Request(
        dtype or common,
        dtype is not None,
        math.prod(shape[i] for i in reduced),
        masked,
        map is not None,
        **dict(parameters),
    )
    resolved = tuple(each for one in wanted for each in statistics.resolve(one, request))
    empty = [i for i in reduced if shape[i] == 0]
    if empty and any(statistic.needs_values for statistic in resolved):
        raise EmptyReductionError(
            f"cannot reduce axis {empty[0]} of shape {shape}: it is empty, and "
            f"{' / '.join(str(one) for one in wanted)} has no identity"
        )
    # A map may turn complex inputs into the real values that dtype= describes.
    maps_to_real = map is not None and common.is_complex and not request.dtype.is_complex
    computation = Computation(resolved, None if maps_to_real else dtype, map, masked)

    result_axes = range(len(shape)) if keepdim else kept
    result_shape = [1 if i in reduced else shape[i] for i in result_axes]
    results = out or tuple(TensorSpec.dense(result_shape, d) for d in computation.result_dtypes)
    kept_axes = [
        Axis(shape[i], axes[i].strides + tuple(spec.strides[place] for spec in results))
        for place, i in enumerate(result_axes)
        if i in kept
    ]
    return arrange(inputs, results, kept_axes, [axes[i] for i in reduced], computation)


class EmptyReductionError(IndexError, RuntimeError):
    """torch raises one or the other, by function and by whether an axis was named."""


def _check_operands(
    operands: tuple[TensorSpec, ...], map: triton.JITFunction | None, mask: TensorSpec | None
) -> None:
    if mask is not None and mask.dtype != torch.bool:
        raise TypeError(f"where= must be a bool tensor, got {mask.dtype}")
    if map is not None:
        require_jit(map, "map")
    arity = 1 if map is None else len(map.arg_names)
    if len(operands) != arity:
        takes = "without map= it takes 1" if map is None else f"{map.__name__} takes {arity}"
        raise TypeError(f"got {len(operands)} inputs to reduce, but {takes}")


def _check_dtype(dtype: torch.dtype) -> None:
    dtypes.require_served(dtype)
    if dtype in dtypes.FLOAT8:
        raise RuntimeError(f"dtype={dtype} is too narrow to compute in; use float16 or wider")
