"""The arguments of one step of an einsum, once they are checked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tritensor.core import dtypes
from tritensor.core.labelling import Labelling, Labels
from tritensor.core.tensors import Layout
from tritensor.ops.contract.equations.equation import Equation


class ContractArguments(NamedTuple):
    """Its inputs are one or two operands, then the epilogue's."""

    equation: Equation
    dtype: torch.dtype
    allows_tf32: bool
    is_invariant: bool
    layout: Layout | None = None
    epilogue: Any = None
    """A `@triton.jit` function or a `Formula`."""
    derivative: triton.JITFunction | None = None
    """The epilogue's."""
    factor_labels: Labels | None = None
    """Those of the epilogue's input, if it is an operand of the einsum."""

    @property
    def terms(self) -> tuple[Labels, ...]:
        """The labels of the inputs that set the sizes: the operands, and a factor."""
        factors = () if self.factor_labels is None else (self.factor_labels,)
        return *self.equation.inputs, *factors

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        terms, output = self.terms, self.equation.output
        extras = [output[len(output) - rank :] for rank in ranks[len(terms) :]]
        return Labelling((*terms, *extras), output)


def accumulator(inputs: Sequence[torch.dtype], result: torch.dtype) -> torch.dtype:
    """The dtype in which the sum of products is carried."""
    carried = dtypes.accumulator(dtypes.promote(*inputs))
    if not dtypes.is_integral(carried) and result.to_real() == torch.float64:
        return dtypes.promote(carried, torch.float64)
    return carried
