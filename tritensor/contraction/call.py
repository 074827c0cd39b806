"""Describes one step of an einsum as a contraction, or as a reduction of a product."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton

from tritensor import dtypes
from tritensor.contraction import costs
from tritensor.contraction.arithmetic import choose_arithmetic
from tritensor.contraction.equation import Equation, Labels
from tritensor.contraction.problem import Contraction, Role, arrange
from tritensor.layout import MAX_AXES, Axis, TensorSpec
from tritensor.reduction import problem as reductions
from tritensor.reduction.reducer import Statistic, require_jit
from tritensor.reduction.reducers import sums
from tritensor.reduction.reducers.arithmetic import multiply


class Request(NamedTuple):
    equation: Equation
    dtype: torch.dtype
    contiguous: bool
    """Whether a new result must be row-major, rather than laid out for speed."""
    allows_tf32: bool
    epilogue: triton.JITFunction | None
    factor_labels: Labels | None = None
    """Those of the epilogue's input, if it is an operand of the einsum."""


def result_dtype(
    equation: Equation, inputs: Sequence[torch.dtype], wanted: torch.dtype | None
) -> torch.dtype:
    for dtype in (*inputs, wanted or torch.float32):
        dtypes.require_served(dtype)
    common = dtypes.promote(*inputs)
    if wanted is not None:
        if wanted in dtypes.FLOAT8 or not torch.can_cast(dtypes.arithmetic(common), wanted):
            raise RuntimeError(f"a contraction of {common} cannot give dtype={wanted}")
        return wanted
    summed = [k for labels in equation.inputs for k in set(labels) if k not in equation.output]
    contracts = len(summed) > len(set(summed))
    if contracts and len(set(inputs)) > 1 and not set(inputs) <= set(dtypes.FLOAT8):
        raise RuntimeError(
            f"expected operands of one dtype, got {' and '.join(map(str, inputs))}; "
            "pass dtype= to mix them"
        )
    # As in torch, a plain sum of integers is int64, and a contraction of them wraps.
    widens = common == torch.bool or common in dtypes.FLOAT8 or (summed and not contracts)
    return dtypes.arithmetic(common) if widens else common


def describe(
    tensors: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None, request: Request
) -> Contraction | reductions.Reduction:
    equation = request.equation
    inputs, extras = tensors[: len(equation.inputs)], tensors[len(equation.inputs) :]
    _check_epilogue(request.epilogue, len(extras))
    if len(equation.output) > MAX_AXES:
        raise RuntimeError(f"the result has {len(equation.output)} axes; the limit is {MAX_AXES}")

    strides = [_strides(spec, labels) for spec, labels in zip(inputs, equation.inputs, strict=True)]
    sizes = dict.fromkeys(equation.output, 1)
    for spec, labels in zip(inputs, equation.inputs, strict=True):
        sizes |= {k: size for k, size in zip(labels, spec.shape, strict=True) if size != 1}
    shape = [sizes[k] for k in equation.output]
    if request.factor_labels is None:
        extra_strides = [spec.broadcast_strides(shape, "an epilogue input") for spec in extras]
    else:
        factor = _strides(extras[0], request.factor_labels)
        extra_strides = [tuple(factor.get(k, 0) for k in equation.output)]

    def axes_with(result: TensorSpec) -> dict[int, Axis]:
        outputs = [
            dict(zip(equation.output, s, strict=True)) for s in (result.strides, *extra_strides)
        ]
        return {
            k: Axis(size, tuple(own.get(k, 0) for own in (*strides, *outputs)))
            for k, size in sizes.items()
        }

    def result_in(order: Sequence[int]) -> TensorSpec:
        """A new result with its labels in `order`, fastest first, if the layout is ours to pick."""
        if out is not None:
            return out[0]
        positions = None if request.contiguous else map(equation.output.index, order)
        return TensorSpec.dense(shape, request.dtype, positions)

    accumulator = _accumulator(inputs, request.dtype)
    summation = Statistic(
        sums.COMPLEX_SUM if accumulator.is_complex else sums.SUM, accumulator, (request.dtype,)
    )
    product = multiply if len(inputs) == 2 else None
    computation = reductions.Computation(
        (summation,), accumulator, product, False, request.epilogue
    )

    estimates, depth = "", math.prod(n for k, n in sizes.items() if k not in equation.output)
    arithmetic = choose_arithmetic(
        inputs, computation, request.allows_tf32, math.prod(shape), depth
    )
    if arithmetic is not None:
        roles = {k: _role(k, equation.output, *strides) for k in sizes}
        result = result_in(_tile_order(equation.output, roles, sizes, strides))
        groups = [(roles[k], axis) for k, axis in axes_with(result).items()]
        contraction = arrange(inputs, (result, *extras), groups, arithmetic, computation)
        if not costs.is_thin(contraction):
            return contraction
        estimates = costs.summary(contraction)

    lead = max(zip(inputs, strides, strict=True), key=lambda pair: pair[0].footprint)[1]
    result = result_in(_streaming_order(equation.output, lead))
    axes = axes_with(result)
    kept = [axes[k] for k in equation.output]
    reduced = [
        Axis(axis.size, axis.strides[: len(inputs)])
        for k, axis in axes.items()
        if k not in equation.output
    ]
    reduction = reductions.arrange(inputs, (result, *extras), kept, reduced, computation)
    return dataclasses.replace(reduction, estimates=estimates)


def _check_epilogue(epilogue: triton.JITFunction | None, extras: int) -> None:
    if epilogue is None:
        if extras:
            raise TypeError("got epilogue_inputs without an epilogue")
        return
    require_jit(epilogue, "epilogue")
    if len(epilogue.arg_names) != 1 + extras:
        raise TypeError(
            f"the epilogue {epilogue.__name__} takes {len(epilogue.arg_names)} arguments, but gets "
            f"the accumulator and {extras} epilogue_inputs"
        )


def _strides(spec: TensorSpec, labels: Labels) -> dict[int, int]:
    """By label, where the size is not 1. A repeated label walks the diagonal."""
    strides: dict[int, int] = {}
    for label, size, stride in zip(labels, spec.shape, spec.strides, strict=True):
        if size != 1:
            strides[label] = strides.get(label, 0) + stride
    return strides


def _accumulator(inputs: Sequence[TensorSpec], result: torch.dtype) -> torch.dtype:
    accumulator = dtypes.accumulator(dtypes.promote(*(spec.dtype for spec in inputs)))
    if not dtypes.is_integral(accumulator) and result.to_real() == torch.float64:
        return dtypes.promote(accumulator, torch.float64)
    return accumulator


def _role(label: int, output: Labels, a: dict[int, int], b: dict[int, int]) -> Role:
    if label not in output:
        return "depth"
    if label in a and label in b and bool(a[label]) == bool(b[label]):
        return "batch"
    return "rows" if a.get(label, -1) > b.get(label, -1) else "columns"


def _tile_order(
    output: Labels, roles: dict[int, Role], sizes: dict[int, int], strides: list[dict[int, int]]
) -> list[int]:
    """Each operand's free axes together and in its own order, so that a tile is a block of memory.

    Within that, the order is as close to row-major as it can be.
    """
    backwards = output[::-1]
    free = [roles[k] for k in backwards if sizes[k] != 1 and roles[k] != "batch"]
    ranks = {role: rank for rank, role in enumerate(dict.fromkeys([*free, "rows", "columns"]))}

    def slowness(label: int) -> tuple[int, int]:
        if roles[label] == "batch":
            return len(ranks), 0
        return ranks[roles[label]], strides[roles[label] == "columns"].get(label, 0)

    return sorted(backwards, key=slowness)


def _streaming_order(output: Labels, lead: dict[int, int]) -> list[int]:
    """Row-major, but with the largest operand's axes in its own order."""
    own = iter(sorted((k for k in reversed(output) if lead.get(k)), key=lead.__getitem__))
    return [next(own) if lead.get(k) else k for k in reversed(output)]
