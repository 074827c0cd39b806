"""Each public function's way of pairing axes, checked and restated as an equation."""

from collections.abc import Sequence

from tritensor.core.layout import wrap_axes
from tritensor.ops.contract.equations import equation as equations
from tritensor.ops.contract.equations.equation import Equation

Shapes = Sequence[Sequence[int]]


def of_einsum(text: str, shapes: Shapes) -> Equation:
    if not isinstance(text, str):
        raise TypeError(f"an einsum equation must be a str, got {text!r}")
    equation = equations.parse(text, tuple(map(len, shapes)))
    equations.label_sizes(equation, shapes, text)
    return equation


def of_contract(pairs: tuple[tuple[int, ...], ...], shapes: Shapes) -> Equation:
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"each pair must name one axis of a and one of b, got {list(pairs)}")
    return _paired([a for a, _ in pairs], [b for _, b in pairs], shapes, broadcasts=False)


def of_tensordot(dims: int | tuple[tuple[int, ...], ...], shapes: Shapes) -> Equation:
    if isinstance(dims, int):
        if not 0 <= dims <= min(map(len, shapes)):
            raise RuntimeError(f"cannot contract dims={dims} axes of {_both(shapes)}")
        dims = tuple(range(-dims, 0)), tuple(range(dims))
    if len(dims) != 2 or len(dims[0]) != len(dims[1]):
        raise RuntimeError(f"dims must be two lists of axes of the same length, got {dims}")
    return _paired(dims[0], dims[1], shapes, broadcasts=True)


def of_matmul(_: None, shapes: Shapes) -> Equation:
    a, b = shapes
    if not a or not b:
        raise RuntimeError(f"matmul needs operands with at least one axis, got {_both(shapes)}")
    if a[-1] != b[-min(len(b), 2)]:
        raise RuntimeError(f"{_both(shapes)} cannot be multiplied")
    m, n = "m" * (len(a) > 1), "n" * (len(b) > 1)
    return of_einsum(f"...{m}k,...k{n}->...{m}{n}", shapes)


def of_blas(text: str, shapes: Shapes) -> Equation:
    """An einsum in which no axis broadcasts."""
    equation = of_einsum(text, shapes)
    sizes = {
        pair
        for both in zip(equation.inputs, shapes, strict=True)
        for pair in zip(*both, strict=True)
    }
    if len(dict(sizes)) != len(sizes):
        raise RuntimeError(f"{_both(shapes)} cannot be multiplied")
    return equation


def _paired(
    a_axes: Sequence[int], b_axes: Sequence[int], shapes: Shapes, broadcasts: bool
) -> Equation:
    a, b = shapes
    if a_axes and not (a and b):
        raise IndexError(f"a scalar has no axis to contract: got {_both(shapes)}")
    a_axes, b_axes = wrap_axes(a_axes, len(a)), wrap_axes(b_axes, len(b))
    for i, j in zip(a_axes, b_axes, strict=True):
        if a[i] != b[j] and not (broadcasts and 1 in (a[i], b[j])):
            raise RuntimeError(
                f"cannot contract axis {i} of size {a[i]} with axis {j} of size {b[j]}, "
                f"in {_both(shapes)}"
            )
    partners = dict(zip(b_axes, a_axes, strict=True))
    a_labels = tuple(range(len(a)))
    b_labels = tuple(partners.get(j, len(a) + j) for j in range(len(b)))
    return Equation((a_labels, b_labels), tuple(k for k in a_labels + b_labels if k not in a_axes))


def _both(shapes: Shapes) -> str:
    return f"shapes {tuple(shapes[0])} and {tuple(shapes[1])}"
