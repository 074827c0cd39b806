"""A reduction of a product as one `Operation`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tritensor.core.graph import Apply, Out
from tritensor.core.labelling import Labelling
from tritensor.core.layout import Axis, merge
from tritensor.core.operation import Dtypes, Record, Recording, Shards, with_rank
from tritensor.core.tensors import Layout, TensorSpec
from tritensor.ops.contract.equations.equation import Equation, label_sizes
from tritensor.ops.contract.operation import Contract
from tritensor.ops.contract.plan.tiling import MAX_UNSPLIT_DEPTH
from tritensor.ops.contract.problem.arithmetic import FLOAT64, INT8, Arithmetic, choose_arithmetic
from tritensor.ops.contract.problem.labelled_axes import strides_by_label, sum_of_products
from tritensor.ops.fuse import derivatives
from tritensor.ops.fuse.arguments import FuseArguments
from tritensor.ops.fuse.planning import FusedProblem
from tritensor.ops.fuse.problem import OPERANDS, arrange
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.reduce.problem.reduction import strides_of_index


class Fuse(FuseArguments):
    @property
    def layout(self) -> Layout | None:
        return self.reduction.layout

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(reduction=self.reduction.laid_out(layout))

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        terms, output = self.product.labelling(ranks[:OPERANDS])
        (_, *extras), kept = self.reduction.labelling([len(output), *ranks[OPERANDS:]])
        of_extras = (tuple(output[axis] for axis in axes) for axes in extras)
        kept = tuple(None if axis is None else output[axis] for axis in kept)
        return Labelling((*terms, *of_extras), kept)  # type: ignore[arg-type]

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> FusedProblem:
        operands, extras, reduction = inputs[:OPERANDS], inputs[OPERANDS:], self.reduction
        shapes = [spec.shape for spec in operands]
        equation = Equation(*self.product.labelling([*map(len, shapes)]))  # type: ignore[arg-type]
        sizes = dict.fromkeys(equation.output, 1) | label_sizes(equation, shapes)
        shape = [sizes[label] for label in equation.output]
        roles = ["an epilogue input"] * (len(extras) - reduction.masked) + ["where="]
        of_extras = [
            spec.broadcast_strides(shape, r) for spec, r in zip(extras, roles, strict=False)
        ]
        dtypes = tuple([spec.dtype for spec in inputs])
        stand_in = TensorSpec.dense(shape, self.reduced_dtypes(dtypes)[0])
        unfused = reduction.describe((stand_in, *extras), out)

        lengths = [shape[i] for i in reduction.axes]
        lengths = lengths if reduction.shard is None else [*reduction.shard.sizes]
        indices = dict(
            zip(reduction.axes, strides_of_index(lengths, unfused.computation), strict=True)
        )
        stored = reduction.labelling([len(shape)]).output
        of_results: list[dict[Any, int]] = [
            dict(zip(stored, spec.strides, strict=True)) for spec in unfused.results
        ]
        of_operands = [*map(strides_by_label, operands, equation.inputs)]

        def axis(i: int, label: int) -> Axis:
            strides = [each.get(label, 0) for each in of_operands] + [each[i] for each in of_extras]
            return Axis(shape[i], (*strides, *(each.get(i, 0) for each in (indices, *of_results))))

        axes = [axis(*pair) for pair in enumerate(equation.output)]
        kept = [each for i, each in enumerate(axes) if i not in indices]
        groups = arrange(kept, [axes[i] for i in indices], len(inputs), reduction.is_invariant)
        summed = [label for label in reversed(sizes) if label not in equation.output]
        depth = [Axis(sizes[k], (*(each.get(k, 0) for each in of_operands), 0)) for k in summed]
        return FusedProblem(
            inputs,
            unfused.results,
            groups,
            merge(depth, OPERANDS + 1),
            *self._ways_to_multiply(operands, math.prod(sizes[label] for label in summed)),
            unfused.computation,
            math.prod(lengths),
            unfused.first_index or 0,
        )

    def _ways_to_multiply(
        self, operands: tuple[TensorSpec, ...], depth: int
    ) -> tuple[Computation, Arithmetic | None]:
        """As under `batch_invariant`, so that the other sizes have no say."""
        product, dtypes = self.product, tuple([spec.dtype for spec in operands])
        if not isinstance(product, Contract):
            return product.computation(dtypes, depth), None
        of_pairs = sum_of_products(dtypes, self.reduced_dtypes(dtypes)[0], None, True, False)
        is_deep = depth > MAX_UNSPLIT_DEPTH
        rounded = of_pairs if is_deep else sum_of_products(dtypes, product.dtype, None, True, False)
        is_narrowed = product.dtype.is_floating_point  # An integer must not wrap before the map.
        arithmetic = choose_arithmetic(
            operands, rounded if is_narrowed else of_pairs, product.allows_tf32, depth
        )
        is_served = arithmetic is not FLOAT64 and not (arithmetic is INT8 and is_deep)
        return of_pairs, arithmetic if is_served else None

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
        of_product = _Shards(whole, starts, shards.gather, shards.add)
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


class _Shards(NamedTuple):
    """Those of the product, in place of its operands'."""

    whole: tuple[TensorSpec, ...]
    starts: Mapping[int, int]
    gather: Any
    add: Any
