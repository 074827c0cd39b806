"""Checks the arguments of a contraction, and states it as steps."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
import triton

from tritensor import dtypes
from tritensor.contraction.call.equation import Equation
from tritensor.contraction.call.ordering import order
from tritensor.contraction.problem.operation import Contract
from tritensor.operation import Form, Layout, Step, Steps, View
from tritensor.reduction.reducer import require_derivative, require_jit
from tritensor.reduction.reducers.arithmetic import multiply

Pairing = Callable[[Any, Sequence[Sequence[int]]], Equation]


class ContractionCall(NamedTuple):
    pairing: Pairing
    axes: Any
    """What `pairing` makes the equation from."""
    layout: Layout | Literal["contiguous", "given"] | None
    """Of the result: "given" is that of `out=`, and None is whatever is fastest."""
    allows_tf32: bool
    dtype: torch.dtype | None = None
    epilogue: triton.JITFunction | None = None
    derivative: triton.JITFunction | None = None
    extras: int = 0
    """How many of the inputs, at their end, are the epilogue's."""
    optimize: Any = None

    def steps(self, forms: tuple[Form, ...], is_invariant: bool) -> Steps:
        _check_epilogue(self.epilogue, self.derivative, self.extras)
        forms = forms[: len(forms) - self.extras]
        equation = self.pairing(self.axes, [form.shape for form in forms])
        (first, *others), output = equation
        is_plain = self.layout != "given" and self.dtype is None and self.epilogue is None
        if is_plain and not others and set(first) == set(output):
            return View(first, output)
        layout = (
            tuple(reversed(range(len(output)))) if isinstance(self.layout, str) else self.layout
        )
        dtype = _result_dtype(equation, [form.dtype for form in forms], self.dtype)
        whole = Contract(
            equation, dtype, self.allows_tf32, is_invariant, layout, self.epilogue, self.derivative
        )
        return break_up(whole, forms, self.extras, self.optimize)


def break_up(
    whole: Contract, operands: Sequence[Form], extras: int = 0, optimize: Any = None
) -> tuple[Step, ...]:
    """The steps of a contraction of any number of operands."""
    count, shapes = len(operands), [form.shape for form in operands]
    # Intermediates are at least as wide as the operands, so that only the last step narrows.
    carried = dtypes.promote(whole.dtype, *(form.dtype for form in operands))
    earlier = Contract(whole.equation, carried, whole.allows_tf32, whole.is_invariant)
    ordered = order(
        whole.equation, shapes, carried, whole.epilogue is not None, whole.is_invariant, optimize
    )
    steps = []
    for step in ordered:
        is_last = step is ordered[-1]
        operation = (whole if is_last else earlier)._replace(equation=step.equation)
        inputs = step.operands
        if step.factor is not None:
            operation = operation._replace(epilogue=multiply, factor_labels=step.factor_labels)
            inputs += (step.factor,)
        inputs = tuple(i if i < count else i + extras for i in inputs)
        steps.append(Step(inputs + tuple(range(count, count + extras * is_last)), operation))
    return tuple(steps)


def _result_dtype(
    equation: Equation, inputs: Sequence[torch.dtype], wanted: torch.dtype | None
) -> torch.dtype:
    for dtype in (*inputs, wanted or torch.float32):
        dtypes.require_served(dtype)
    common = dtypes.promote(*inputs)
    if wanted is not None:
        if wanted in dtypes.FLOAT8 or not torch.can_cast(dtypes.arithmetic(common), wanted):
            raise RuntimeError(f"a contraction of {common} cannot give dtype={wanted}")
        return wanted
    if equation.contracts and len(set(inputs)) > 1 and not set(inputs) <= set(dtypes.FLOAT8):
        raise RuntimeError(
            f"expected operands of one dtype, got {' and '.join(map(str, inputs))}; "
            "pass dtype= to mix them"
        )
    # As in torch, a plain sum of integers is int64, and a contraction of them wraps.
    only_sums = not equation.contracts and set().union(*equation.inputs) != set(equation.output)
    widens = common == torch.bool or common in dtypes.FLOAT8 or only_sums
    return dtypes.arithmetic(common) if widens else common


def _check_epilogue(
    epilogue: triton.JITFunction | None, derivative: triton.JITFunction | None, extras: int
) -> None:
    if epilogue is not None:
        require_jit(epilogue, "epilogue")
        if len(epilogue.arg_names) != 1 + extras:
            raise TypeError(
                f"the epilogue {epilogue.__name__} takes {len(epilogue.arg_names)} arguments, but "
                f"gets the accumulator and {extras} epilogue_inputs"
            )
    elif extras:
        raise TypeError("got epilogue_inputs without an epilogue")
    require_derivative(derivative, epilogue, "epilogue")
