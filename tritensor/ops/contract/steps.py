"""Adds the steps of a contraction of any number of operands to a graph."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.labelling import Labels
from tritensor.core.operation import Dtypes
from tritensor.core.tensors import Shape
from tritensor.jit.arithmetic import multiply
from tritensor.ops.contract.equations.ordering import order


def add_steps(
    graph: Graph,
    whole: Any,
    inputs: Sequence[int],
    shapes: Sequence[Shape],
    operand_dtypes: Dtypes,
    optimize: Any = None,
    apply: Callable[[Any, Sequence[int]], Sequence[int]] | None = None,
) -> int:
    """`whole` is a `Contract` with the whole equation. Its inputs end with the epilogue's.

    `apply` adds each step in place of the graph itself.
    """
    values, extras = list(inputs[: len(shapes)]), inputs[len(shapes) :]
    # Intermediates are at least as wide as the operands, so that only the last step narrows.
    carried = dtypes.promote(whole.dtype, *operand_dtypes)
    stages = order(
        whole.equation, shapes, carried, whole.epilogue is not None, whole.is_invariant, optimize
    )
    for stage in stages:
        taken = [values[i] for i in stage.operands]
        if stage is stages[-1]:
            operation, taken = whole._replace(equation=stage.equation), [*taken, *extras]
        else:
            operation = type(whole)(stage.equation, carried, whole.allows_tf32, whole.is_invariant)
        if stage.factor is not None:
            operation = operation._replace(epilogue=multiply, factor_labels=stage.factor_labels)
            taken.append(values[stage.factor])
        values += (apply or graph.apply)(operation, taken)
    return values[-1]


def as_view(labels: Labels, output: Labels, tensor: Tensor) -> Tensor:
    """An equation that sums nothing only picks and permutes elements."""
    left = list(labels)
    for label in output:
        while left.count(label) > 1:
            first = left.index(label)
            second = left.index(label, first + 1)
            tensor = tensor.diagonal(0, first, second)
            left = [k for i, k in enumerate(left) if i not in (first, second)] + [label]
    return tensor.permute([left.index(label) for label in output])
