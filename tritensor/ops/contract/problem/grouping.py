"""Decides which operand supplies the rows, and in what order tiles walk each group of axes."""

import math
from collections.abc import Sequence

from tritensor.core.layout import SECTOR_BYTES, Axes, Axis, count, merge
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.problem.arithmetic import BFLOAT16_SPLIT, IEEE, Arithmetic
from tritensor.ops.contract.problem.contraction import RESULT, A, B, Contraction, Role
from tritensor.ops.contract.problem.heads import is_per_head
from tritensor.ops.reduce.problem.computation import Computation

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
    # Even a small one takes the split, which the large ones compile anyway.
    headed = BFLOAT16_SPLIT if arithmetic is IEEE else arithmetic
    if per_head := is_per_head(groups, headed, computation):
        arithmetic = headed
    # Swapping reorders the products of terms, and of real and imaginary parts.
    may_swap = arithmetic.products == 1 or not computation.is_invariant
    is_swapped = may_swap and should_swap(groups["rows"], groups["columns"], per_head)
    if is_swapped:
        inputs, groups = inputs[::-1], _swapped(groups)
    specs = inputs + outputs

    free: dict[Role, Axes] = {}
    interleaved = None
    sides: dict[Role, int] = {"rows": A, "columns": B}
    for role, side in sides.items():
        free[role] = _ordered(groups, role, specs, side, RESULT)
        if len(groups[role]) < 2 or role not in _fastest_roles(groups, side):
            continue
        pieces = _interleave(_ordered(groups, role, specs, side), side, specs)
        if pieces is None:
            continue
        ratio = specs[side].footprint / specs[RESULT].footprint
        if role in _fastest_roles(groups, RESULT):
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
        per_head,
    )


def _swapped(groups: Groups) -> Groups:
    exchanged: Groups = groups | {"rows": groups["columns"], "columns": groups["rows"]}
    return {
        role: [Axis(size, (b, a, *rest)) for size, (a, b, *rest) in axes]
        for role, axes in exchanged.items()
    }


def _fastest_roles(groups: Groups, tensor: int) -> list[Role]:
    """The groups that hold the tensor's fastest axis."""
    strides = [(a.strides[tensor], role) for role, axes in groups.items() for a in axes]
    least = min([stride for stride, _ in strides if stride], default=None)
    return [role for stride, role in strides if stride == least]


def _ordered(groups: Groups, role: Role, specs: tuple[TensorSpec, ...], *tensors: int) -> Axes:
    """By the strides of the largest of the tensors that have their fastest axis in the group."""
    axes = groups[role]
    if len(axes) > 1:
        lead = max(tensors, key=lambda t: (role in _fastest_roles(groups, t), specs[t].footprint))
        axes = sorted(axes, key=lambda axis: axis.strides[lead] or math.inf)
    return merge(axes, len(specs))


def should_swap(rows: Sequence[Axis], columns: Sequence[Axis], per_head: bool) -> bool:
    """Tensor cores take at least 64 rows but as few as 8 columns, and store best along columns."""
    m, n = count(rows), count(columns)
    if not per_head and m != n and (min(m, n) < _SMALL_SIDE or max(m, n) > _LOPSIDED * min(m, n)):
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
