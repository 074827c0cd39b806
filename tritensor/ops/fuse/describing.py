"""States a fused reduction on given layouts."""

import math
from collections.abc import Sequence
from typing import Any

from tritensor.core.layout import Axis, merge
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.equations.equation import Equation, label_sizes
from tritensor.ops.contract.operation import Contract
from tritensor.ops.contract.plan.tiling import MAX_UNSPLIT_DEPTH
from tritensor.ops.contract.problem.arithmetic import FLOAT64, INT8, Arithmetic, choose_arithmetic
from tritensor.ops.contract.problem.labelled_axes import strides_by_label, sum_of_products
from tritensor.ops.fuse.arguments import FuseArguments
from tritensor.ops.fuse.planning import FusedProblem
from tritensor.ops.fuse.problem import OPERANDS, arrange
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.reduce.problem.reduction import strides_of_index


def describe(
    fused: FuseArguments, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
) -> FusedProblem:
    operands, extras, reduction = inputs[:OPERANDS], inputs[OPERANDS:], fused.reduction
    shapes = [spec.shape for spec in operands]
    equation = Equation._make(fused.product.labelling([*map(len, shapes)])[:2])
    sizes = dict.fromkeys(equation.output, 1) | label_sizes(equation, shapes)
    shape = [sizes[label] for label in equation.output]
    of_extras = strides_of_extras(extras, shape, reduction.masked)
    stand_in = TensorSpec.dense(shape, fused.reduced_dtypes(tuple(s.dtype for s in inputs))[0])
    unfused = reduction.describe((stand_in, *extras), out)

    lengths = reduction.shard.sizes if reduction.shard else [shape[i] for i in reduction.axes]
    indices = dict(zip(reduction.axes, strides_of_index(lengths, unfused.computation), strict=True))
    stored: Any = reduction.labelling([len(shape)]).output
    of_results = [dict(zip(stored, spec.strides, strict=True)) for spec in unfused.results]
    of_operands = [*map(strides_by_label, operands, equation.inputs)]

    def axis(i: int, label: int) -> Axis:
        strides = [each.get(label, 0) for each in of_operands] + [each[i] for each in of_extras]
        return Axis(shape[i], (*strides, *(each.get(i, 0) for each in (indices, *of_results))))

    axes = [axis(*pair) for pair in enumerate(equation.output)]
    kept = [each for i, each in enumerate(axes) if i not in indices]
    summed = [label for label in reversed(sizes) if label not in equation.output]
    depth = [Axis(sizes[k], (*(each.get(k, 0) for each in of_operands), 0)) for k in summed]
    return FusedProblem(
        inputs,
        unfused.results,
        arrange(kept, [axes[i] for i in indices], len(inputs), reduction.is_invariant),
        merge(depth, OPERANDS + 1),
        *_ways_to_multiply(fused, operands, math.prod(sizes[label] for label in summed)),
        unfused.computation,
        math.prod(lengths),
        unfused.first_index or 0,
    )


def strides_of_extras(
    extras: Sequence[TensorSpec], shape: Sequence[int], ends_with_mask: bool
) -> list[list[int]]:
    """Along the product's axes, to which they must broadcast."""
    roles = ["an epilogue input"] * (len(extras) - ends_with_mask) + ["where="] * ends_with_mask
    return [spec.broadcast_strides(shape, role) for spec, role in zip(extras, roles, strict=True)]


def _ways_to_multiply(
    fused: FuseArguments, operands: tuple[TensorSpec, ...], depth: int
) -> tuple[Computation, Arithmetic | None]:
    """As under `batch_invariant`, so that the other sizes have no say."""
    product, dtypes = fused.product, tuple([spec.dtype for spec in operands])
    if not isinstance(product, Contract):
        return product.computation(dtypes, depth), None
    of_pairs = sum_of_products(dtypes, fused.reduced_dtypes(dtypes)[0], None, True, False)
    is_deep = depth > MAX_UNSPLIT_DEPTH
    # A half result allows sums inside the tensor core. An integer must not wrap before the map.
    is_narrow = product.dtype.is_floating_point and not is_deep
    required = sum_of_products(dtypes, product.dtype, None, True, False) if is_narrow else of_pairs
    arithmetic = choose_arithmetic(operands, required, product.allows_tf32, depth)
    is_served = arithmetic is not FLOAT64 and not (arithmetic is INT8 and is_deep)
    return of_pairs, arithmetic if is_served else None
