"""A write-back as an `Operation`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from tritensor.core import dtypes as dtype_rules
from tritensor.core.graph import Apply
from tritensor.core.labelling import Labelling
from tritensor.core.layout import broadcast_shapes
from tritensor.core.operation import Dtypes, MissingDerivativeError, Record, Recording, Shards
from tritensor.core.tensors import TensorSpec
from tritensor.jit.tracing.lowering import lower
from tritensor.ops.reduce.operation import AroundReduction
from tritensor.ops.slices.problem import arranged, result_layout
from tritensor.ops.write_back import derivatives
from tritensor.ops.write_back.arguments import WriteBackArguments
from tritensor.ops.write_back.functions import Forward
from tritensor.ops.write_back.planning import WriteBackProblem


class WriteBack(WriteBackArguments, AroundReduction):
    """Only one whose function is a `Forward` has derivatives, or works across shards."""

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        labels, per_slice, *_ = self.reduction.labelling(ranks)
        axes, whole = self.reduction.axes, tuple(range(len(per_slice)))
        total = tuple([axis if axis in axes else None for axis in whole])
        return Labelling(
            labels, whole, axes, (total,) * self.totals + (per_slice,) * self.summaries
        )

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> WriteBackProblem:
        reduction, input_dtypes = self.reduction, tuple([spec.dtype for spec in inputs])
        shape = broadcast_shapes([spec.shape for spec in inputs[: self.read - reduction.masked]])
        for i, spec in enumerate(inputs):
            spec.broadcast_strides(shape, "where=" if i < self.read else "an input of apply=")
        length = math.prod([shape[axis] for axis in reduction.axes])
        computation = reduction.computation(input_dtypes[: self.read], length)

        labelling = self.labelling([len(spec.shape) for spec in inputs])
        layout = result_layout(reduction, inputs, shape)
        results = out or tuple(
            TensorSpec.dense([1 if axis is None else shape[axis] for axis in output], dtype, layout)
            for output, dtype in zip(labelling.outputs(len(self.dtypes)), self.dtypes, strict=True)
        )
        end, dtype = len(results) - self.summaries, self.working_dtype(input_dtypes)
        seen = *input_dtypes, *computation.result_dtypes, torch.int64, torch.int64, dtype, dtype
        return WriteBackProblem(
            arranged(reduction, computation, shape, inputs, results[:end], results[end:]),
            inputs,
            results,
            reduction.is_invariant or self.function.has_map,
            lower(self.function, seen).function,
            self.read,
            self.totals,
            reduction.numbers,
            dtype,
        )

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        reduction, (first, *others) = self.reduction._replace(masked=False).batched(inputs)
        # The other inputs may not have more than the values do.
        size = next((len(tensor) for tensor in inputs if len(tensor) != 1), 1)
        reduction = reduction._replace(masked=self.reduction.masked)
        return self._replace(reduction=reduction), [first.expand(size, *first.shape[1:]), *others]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        of_values = shards._replace(whole=shards.whole[: self.read])
        statistics = self.reduction.across_shards(inputs[: self.read], of_values, apply)
        read = [statistics[i] for i in self.function.application.reads]
        return *apply(self.mapping(self.dtypes[0]), [*inputs, *read], None), *statistics[
            : self.summaries
        ]

    def recording(self, dtypes: Dtypes) -> Recording | None:
        if not isinstance(self.function, Forward) or dtype_rules.is_integral(self.dtypes[0]):
            return None
        reduction = self.reduction._replace(saves=True)
        kept = reduction.computation(dtypes[: self.read], 0).result_dtypes
        function = replace(self.function, kept=len(kept))
        keeping = type(self)(reduction, self.read, function, (self.dtypes[0], *kept), 0, len(kept))
        return Recording(keeping, len(self.dtypes))

    def require_derivative(self, dtypes: Dtypes) -> None:
        if not self.function.application.has_derivative:
            remedy = "write both apply= and any map= in plain torch"
            raise MissingDerivativeError(self.function.name, remedy)
        if self.reduction.recording(dtypes[: self.read]):
            self.reduction.require_derivative(dtypes[: self.read])

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return *[True] * len(dtypes), False, *[True] * self.summaries

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        self.require_derivative(record.dtypes)
        return derivatives.pull_back(self, record, gradients, wanted)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        self.require_derivative(record.dtypes)
        return derivatives.push_forward(self, record, tangents)
