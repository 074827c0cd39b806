"""A reduction of a product as one `Operation`."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from tritensor.core.graph import Apply, Out
from tritensor.core.labelling import Labelling
from tritensor.core.operation import Dtypes, Record, Recording, Shards, with_rank
from tritensor.core.tensors import TensorSpec
from tritensor.ops.fuse import derivatives
from tritensor.ops.fuse.arguments import FuseArguments
from tritensor.ops.fuse.describing import describe
from tritensor.ops.fuse.planning import FusedProblem
from tritensor.ops.fuse.problem import OPERANDS
from tritensor.ops.reduce.operation import AroundReduction


class Fuse(FuseArguments, AroundReduction):
    def labelling(self, ranks: Sequence[int]) -> Labelling:
        terms, output, *_ = self.product.labelling(ranks[:OPERANDS])
        (_, *extras), kept, *_ = self.reduction.labelling([len(output), *ranks[OPERANDS:]])
        of_extras = (tuple(output[axis] for axis in axes) for axes in extras)
        kept = tuple(None if axis is None else output[axis] for axis in kept)
        return Labelling((*terms, *of_extras), kept)  # type: ignore[arg-type]

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> FusedProblem:
        return describe(self, inputs, out)

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        (a, b), extras = inputs[:OPERANDS], inputs[OPERANDS:]
        if len(a) == len(b) == 1:  # The operands set the sizes.
            a = a.expand(next((len(extra) for extra in extras if len(extra) != 1), 1), *a.shape[1:])
        product, operands = self.product.batched([a, b])
        rank = len(product.labelling([operand.dim() for operand in operands]).output)
        axes = tuple(axis + 1 for axis in self.reduction.axes)
        operation = type(self)(product, self.reduction._replace(axes=axes, layout=None))
        return operation, [*operands, *(with_rank(extra, rank) for extra in extras)]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        operands, dtypes = inputs[:OPERANDS], tuple([tensor.dtype for tensor in inputs])
        labelling = self.product.labelling([operand.dim() for operand in operands])
        if not shards.starts.keys() <= set(labelling.output):
            raise RuntimeError(
                "reduce= needs whole elements of the product on each rank, but a contracted axis "
                "is sharded: redistribute the operands, or reduce the stored product"
            )

        def apply_fused(reduction: Any, extras: Sequence[Tensor], out: Out) -> Sequence[Tensor]:
            if all(map(torch.numel, operands)):
                return apply(self._replace(reduction=reduction), [*operands, *extras], out)
            return apply(reduction, [*apply(self.unrounded(dtypes), operands, None), *extras], out)

        shape = labelling.result_shape([spec.shape for spec in shards.whole[:OPERANDS]])
        whole = TensorSpec.dense(shape, self.reduced_dtypes(dtypes)[0]), *shards.whole[OPERANDS:]
        starts = {labelling.output.index(label): start for label, start in shards.starts.items()}
        of_product = shards._replace(whole=whole, starts=starts)
        return self.reduction.across_shards(inputs[OPERANDS:], of_product, apply_fused)

    def recording(self, dtypes: Dtypes) -> Recording | None:
        if (recording := self.reduction.recording(self.reduced_dtypes(dtypes))) is None:
            return None
        reduction: Any = recording.operation
        return recording._replace(operation=self._replace(reduction=reduction))

    def require_derivative(self, dtypes: Dtypes) -> None:
        self.reduction.require_derivative(self.reduced_dtypes(dtypes))

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return True, *self.reduction.saved(self.reduced_dtypes(dtypes), wanted)

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        return derivatives.pull_back(self, record, gradients, wanted)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        return derivatives.push_forward(self, record, tangents)
