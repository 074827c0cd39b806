"""Decides which operand supplies the rows, and in what order tiles walk each group of axes."""

import math
from collections.abc import Sequence

from tritensor.contraction.problem.arithmetic import Arithmetic
from tritensor.contraction.problem.contraction import RESULT, A, B, Contraction, Role
from tritensor.layout import SECTOR_BYTES, Axes, Axis, TensorSpec, count, merge
from tritensor.reduction.problem.reduction import Computation

_SMALL_SIDE, _LOPSIDED = 128, 8

# Of an operand's size to the result's. Outside this range the larger has the axis order to itself;
# scattered stores cost more than scattered loads, which packing can remove.
_LEAST_RATIO, _MOST_RATIO = 1 / 8, 64
_SHORT_RUN = 256  # Bytes.

Groups = dict[Role, list[Axis]]


def arrange(
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    axes: Sequence[tuple[Role, Axis]],
    arithmetic: Arithmetic,
    computation: Computation,
) -> Contraction:
    groups: Groups = {"batch": [], "rows": [], "columns": [], "depth": []}
    for role, axis in axes:
        if axis.size > 1:
            groups[role].append(axis)
    # Swapping reorders the products of terms, and of real and imaginary parts.
    may_swap = arithmetic.products == 1 or not computation.is_invariant
    is_swapped = may_swap and _should_swap(groups["rows"], groups["columns"])
    if is_swapped:
        inputs, groups = inputs[::-1], _swapped(groups)
    specs = inputs + outputs

    free: dict[Role, Axes] = {}
    interleaved = None
    sides: dict[Role, int] = {"rows": A, "columns": B}
    for role, side in sides.items():
        free[role] = _ordered(groups, role, specs, side, RESULT)
        if not _has_fastest(groups, role, side):
            continue
        pieces = _interleave(_ordered(groups, role, specs, side), side, specs)
        if pieces is None:
            continue
        ratio = specs[side].footprint / specs[RESULT].footprint
        if _has_fastest(groups, role, RESULT):
            if _LEAST_RATIO < ratio < _MOST_RATIO:
                free[role], interleaved = pieces, (role, pieces[0].size, pieces[1].size)
        elif ratio < 1 and pieces[1].strides[RESULT] * specs[RESULT].dtype.itemsize < _SHORT_RUN:
            free[role] = pieces  # The second piece joins the other group's short runs of stores.
    depth = _ordered(groups, "depth", specs, A, B)
    if computation.is_invariant:
        depth = merge(reversed(groups["depth"]), len(specs))
    return Contraction(
        inputs,
        is_swapped,
        outputs,
        _ordered(groups, "batch", specs, A, B, RESULT),
        free["rows"],
        free["columns"],
        depth,
        interleaved,
        arithmetic,
        computation,
    )


def _swapped(groups: Groups) -> Groups:
    exchanged: Groups = groups | {"rows": groups["columns"], "columns": groups["rows"]}
    return {
        role: [Axis(size, (b, a, *rest)) for size, (a, b, *rest) in axes]
        for role, axes in exchanged.items()
    }


def _has_fastest(groups: Groups, role: Role, tensor: int) -> bool:
    """Whether the tensor's fastest axis is in this group."""
    least = {
        own: min((axis.strides[tensor] or math.inf for axis in axes), default=math.inf)
        for own, axes in groups.items()
    }
    return least[role] == min(least.values()) < math.inf


def _ordered(groups: Groups, role: Role, specs: tuple[TensorSpec, ...], *tensors: int) -> Axes:
    """By the strides of the largest of the tensors that have their fastest axis in the group."""
    lead = max(tensors, key=lambda t: (_has_fastest(groups, role, t), specs[t].footprint))
    return merge(sorted(groups[role], key=lambda axis: axis.strides[lead] or math.inf), len(specs))


def _should_swap(rows: Sequence[Axis], columns: Sequence[Axis]) -> bool:
    """Tensor cores take at least 64 rows but as few as 8 columns, and store best along columns."""
    m, n = count(rows), count(columns)
    if m != n and (min(m, n) < _SMALL_SIDE or max(m, n) > _LOPSIDED * min(m, n)):
        return n > m
    least = [min((a.strides[RESULT] for a in axes), default=math.inf) for axes in (rows, columns)]
    return least[0] < least[1]


def _interleave(axes: Axes, side: int, specs: tuple[TensorSpec, ...]) -> Axes | None:
    """Put a piece of the operand's fastest axis first, and a piece of the result's second."""
    loaded, stored = axes[0], min(axes, key=lambda axis: axis.strides[RESULT])
    pieces, remainders = [], []
    for axis, tensor in ((loaded, side), (stored, RESULT)):
        size = math.gcd(axis.size, min(SECTOR_BYTES // specs[tensor].dtype.itemsize, 16))
        pieces.append(Axis(size, axis.strides))
        remainders.append(Axis(axis.size // size, tuple(s * size for s in axis.strides)))
    if loaded is stored or 1 in (pieces[0].size, pieces[1].size):
        return None
    others = [axis for axis in axes[1:] if axis is not stored]
    if specs[RESULT].footprint > specs[side].footprint:
        remainders.reverse()
    return *pieces, *merge([*remainders, *others], len(specs))
