"""Calls that take and give what torch's own operators pass from a forward to a backward pass."""

from typing import Any, NamedTuple

import torch

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.operation import Dtypes
from tritensor.core.tensors import Shape, TensorSpec
from tritensor.ops.reduce.call import reduced_axes
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.write_back import building, named
from tritensor.ops.write_back.affine import AffineFormulas, WithMoments
from tritensor.ops.write_back.call import AffineCall
from tritensor.ops.write_back.gradients import Gradients
from tritensor.ops.write_back.operation import WriteBack


class SoftmaxGradientCall(NamedTuple):
    """Its inputs are the result and its gradient."""

    name: str
    dim: int
    dtype: torch.dtype

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        function = (
            named.SoftmaxDerivative() if self.name == "softmax" else named.LogSoftmaxGradient()
        )
        axes = reduced_axes(self.dim, len(shapes[0]))
        return Graph.of(building.from_result(function, axes, inputs, self.dtype, is_invariant), 2)


class MomentsCall(NamedTuple):
    normalisation: tuple[Any, ...]
    """The fields of an `AffineCall`."""
    dtype: torch.dtype
    """Of the moments."""

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        plain = AffineCall(*self.normalisation).graph(shapes, inputs, is_invariant).only_operation
        function = WithMoments(plain.function.application.function)
        count = function.affine.formulas.sum_count
        results = *plain.dtypes, *[self.dtype] * count
        operation = plain._replace(function=function, dtypes=results, summaries=count)
        return Graph.of(operation, len(inputs))


class GradientsCall(NamedTuple):
    """Its inputs are those of `AffineFormulas`. It gives the wanted gradients."""

    first_axis: int
    has_weight: bool
    has_bias: bool
    wanted: tuple[bool, ...]

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        graph, count, dtype = Graph(len(inputs)), 1 + self.has_weight + self.has_bias, inputs[0]
        axes = tuple(range(self.first_axis, len(shapes[0])))
        gradients = Gradients(
            WriteBack,
            graph,
            range(len(inputs)),
            [TensorSpec.dense(shape, dtype) for shape in shapes[:count]],
            shapes[0],
            Reduce((), axes, True, None, False, is_invariant),
            dtypes.working(dtype),
            AffineFormulas(None, self.has_weight, self.has_bias, len(inputs) - count - 2),
        )
        wanted = [i for i, is_wanted in enumerate(self.wanted) if is_wanted]
        return graph.returning([*map(gradients.of(wanted).get, wanted)])
