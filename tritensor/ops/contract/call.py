"""Checks the arguments of a contraction, and states it as steps."""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import torch
import triton

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.operation import AUTOCAST_DTYPES, Dtypes
from tritensor.core.tensors import Layout, Shape
from tritensor.ops.contract.equations import pairings
from tritensor.ops.contract.equations.equation import Equation
from tritensor.ops.contract.operation import Contract
from tritensor.ops.contract.steps import add_steps, as_view
from tritensor.ops.reduce.problem.maps import checked_function

Pairing = Callable[[Any, Sequence[Sequence[int]]], Equation]


class ContractionCall(NamedTuple):
    pairing: Pairing
    axes: Any
    """What `pairing` makes the equation from."""
    layout: Layout | Literal["contiguous", "given"] | None
    """Of the result: "given" is that of `out=`, and None is whatever is fastest."""
    allows_tf32: bool
    dtype: torch.dtype | None = None
    epilogue: Any = None
    """A `@triton.jit` function, or the fields of a `Formula`."""
    derivative: triton.JITFunction | None = None
    extras: int = 0
    """How many of the inputs, at their end, are the epilogue's."""
    optimize: Any = None

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        graph, count = Graph(len(shapes)), len(shapes) - self.extras
        shapes, dtypes = shapes[:count], dtypes[:count]
        equation = self.pairing(self.axes, shapes)
        (first, *others), output = equation
        has_epilogue = self.epilogue is not None or self.derivative is not None or self.extras
        is_plain = self.layout != "given" and self.dtype is None and not has_epilogue
        if is_plain and not others and set(first) == set(output):
            return Graph.of(partial(as_view, first, output), 1)
        whole = self.whole(equation, dtypes, is_invariant)
        add_steps(graph, whole, range(graph.input_count), shapes, dtypes, self.optimize)
        return graph

    def whole(self, equation: Equation, dtypes: Dtypes, is_invariant: bool) -> Contract:
        """As if all these operands met in one step."""
        epilogue = _checked_epilogue(self.epilogue, self.derivative, self.extras)
        row_major = tuple(reversed(range(len(equation.output))))
        layout = row_major if isinstance(self.layout, str) else self.layout
        dtype = _result_dtype(equation, dtypes, self.dtype)
        return Contract(
            equation, dtype, self.allows_tf32, is_invariant, layout, epilogue, self.derivative
        )

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        """torch's lists differ by device."""
        count = len(dtypes) - self.extras
        if device == "cuda":
            is_tensordot = self.pairing in (pairings.of_tensordot, pairings.of_contract)
            lower = torch.float32 if is_tensordot and torch.float32 in dtypes[:count] else lower
        elif self.pairing is pairings.of_einsum:
            # On the CPU, torch casts only the matrix products that it turns an einsum into.
            count *= self.pairing(self.axes, shapes[:count]).contracts
        count *= self.dtype is None
        cast = (lower if dtype in AUTOCAST_DTYPES else dtype for dtype in dtypes[:count])
        return self, (*cast, *dtypes[count:])


@functools.lru_cache(1024)
def _result_dtype(equation: Equation, inputs: Dtypes, wanted: torch.dtype | None) -> torch.dtype:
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


def _checked_epilogue(epilogue: Any, derivative: triton.JITFunction | None, extras: int) -> Any:
    if isinstance(epilogue, triton.KernelInterface) and len(epilogue.arg_names) != 1 + extras:
        raise TypeError(
            f"the epilogue {epilogue.__name__} takes {len(epilogue.arg_names)} arguments, but "
            f"gets the accumulator and {extras} epilogue_inputs"
        )
    if extras and epilogue is None:
        raise TypeError("got epilogue_inputs without an epilogue")
    return checked_function(epilogue, derivative, "epilogue")
