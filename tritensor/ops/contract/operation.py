"""One step of an einsum as an `Operation`."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from tritensor.core.graph import Apply
from tritensor.core.operation import Dtypes, Record, Recording, Shards, with_rank
from tritensor.core.tensors import Layout, TensorSpec
from tritensor.ops.contract import derivatives
from tritensor.ops.contract.arguments import ContractArguments, accumulator
from tritensor.ops.contract.equations.equation import Equation
from tritensor.ops.contract.plan import costs
from tritensor.ops.contract.planning import ContractionProblem, ThinProblem
from tritensor.ops.contract.problem.labelled_axes import LabelledAxes
from tritensor.ops.reduce.planning import ReductionProblem

_THIN_DEPTH = 4


class Contract(ContractArguments):
    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> ContractionProblem | ReductionProblem:
        axes = LabelledAxes(inputs, out, self)
        if (contraction := axes.as_contraction()) is None:
            return ReductionProblem(*axes.as_reduction())
        problem = ContractionProblem(*contraction)
        if self.is_invariant:
            # The cost model would weigh the batch's size.
            is_thin = problem.sizes[3] <= _THIN_DEPTH or not self.equation.has_matrices
        else:
            is_thin = not problem.is_per_head and costs.is_thin(problem)
        if not is_thin:
            return problem
        thin = ThinProblem(*axes.as_reduction())
        thin.contraction = problem
        return thin

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(layout=layout)

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        (terms, output), factor = self.equation, self.factor_labels
        batch = 1 + max(sum(terms, factor or ()), default=0)
        first, *others = inputs
        if len(first) == 1 and len(inputs[len(terms) - 1]) == 1:  # The operands set the sizes.
            size = next((len(other) for other in others if len(other) != 1), 1)
            first = first.expand(size, *first.shape[1:])
        if factor is None:
            extras = others[len(terms) - 1 :]
            others[len(terms) - 1 :] = [with_rank(extra, 1 + len(output)) for extra in extras]
        operation = self._replace(
            equation=Equation(tuple((batch, *term) for term in terms), (batch, *output)),
            layout=None if self.layout is None else (*(axis + 1 for axis in self.layout), 0),
            factor_labels=None if factor is None else (batch, *factor),
        )
        return operation, [first, *others]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        """Partial sums are added in the accumulator's dtype, before the epilogue and rounding."""
        terms, output = self.equation
        operands, extras = inputs[: len(terms)], inputs[len(terms) :]
        wide = accumulator([operand.dtype for operand in operands], self.dtype)
        plain = self._replace(dtype=wide, epilogue=None, derivative=None, factor_labels=None)
        (part,) = apply(plain, operands, None)
        # Not every back end adds complex numbers.
        total = shards.add(torch.view_as_real(part) if wide.is_complex else part)
        total = torch.view_as_complex(total) if wide.is_complex else total
        if self.epilogue is None:
            return [total.to(self.dtype)]
        return apply(self._replace(equation=Equation((output,), output)), [total, *extras], None)

    def recording(self, dtypes: Dtypes) -> Recording:
        return Recording(self, 1)

    def require_derivative(self, dtypes: Dtypes) -> None:
        derivatives.require_derivative(self, dtypes)

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return derivatives.saved(self, wanted)

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        return derivatives.pull_back(self, record, gradients[0], wanted)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        return [derivatives.push_forward(self, record, tangents)]
