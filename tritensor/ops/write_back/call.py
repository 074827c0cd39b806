"""Checks the arguments of `apply=`, of softmax and of the normalisations."""

from typing import Any, NamedTuple, Self

import torch

from tritensor.compat.torch_internals import autocast_widens
from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.operation import AUTOCAST_DTYPES, Dtypes
from tritensor.core.tensors import Shape
from tritensor.jit.tracing.lowering import lower
from tritensor.ops.reduce.call import ReductionCall, check_dtype, check_mask, reduced_axes
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem import maps
from tritensor.ops.write_back import affine, building, named
from tritensor.ops.write_back.functions import Forward
from tritensor.ops.write_back.operation import WriteBack
from tritensor.reducers.parameters import Numbers


class ApplyCall(NamedTuple):
    reduction: tuple[Any, ...]
    """The fields of a `ReductionCall`."""
    read: int
    """How many of the inputs are the reduction's."""
    function: Any
    python_numbers: tuple[int, ...]
    """Among the other inputs."""

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        if complex_dtypes := [dtype for dtype in inputs if dtype.is_complex]:
            raise NotImplementedError(f"apply= serves real values only, got {complex_dtypes[0]}")
        call, read = ReductionCall(*self.reduction), self.read
        given: Reduce = call.graph(shapes[:read], inputs[:read], is_invariant).only_operation
        values, graph = given.values_dtype(inputs[:read]), Graph(len(inputs))
        positions = [*range(len(inputs))]
        if given.map is None:
            positions[0], inputs = _rounded(graph, inputs, values)
        reduction = building.unrounded(given, inputs[:read])
        statistics = reduction.computation(inputs[:read], 0).result_dtypes
        function = maps.checked_function(self.function, None, "apply")
        reads = tuple(range(len(statistics)))
        applied = building.application(reduction, read, inputs, function, read, reads)

        others = [dtype for i, dtype in enumerate(inputs[read:]) if i not in self.python_numbers]
        returned = lower(applied, (*inputs, *statistics)).dtype
        dtype = maps.with_precision(returned, maps.inexact([values, *others]))
        graph.apply(WriteBack(reduction, read, Forward(applied), (dtype,)), positions)
        return graph


class SoftmaxCall(NamedTuple):
    name: str
    dim: int | tuple[int, ...] | None
    dtype: torch.dtype | None

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        dtype, masked = _result_dtype(self.name, inputs[0], self.dtype), len(inputs) > 1
        if masked:
            check_mask(inputs[1])
        graph, axes = Graph(len(inputs)), reduced_axes(self.dim, len(shapes[0]))
        first, inputs = _rounded(graph, inputs, dtype)
        function = named.Softmax() if self.name == "softmax" else named.LogSoftmax()
        operation = building.named(function, axes, inputs, dtype, is_invariant, masked)
        if self.name == "softmax":
            operation = building.SoftmaxWriteBack(*operation)
        graph.apply(operation, [first, *range(1, len(inputs))])
        return graph

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        return _widened(self, f"{self.name}.int", dtypes, device), dtypes


class NormalizeCall(NamedTuple):
    order: float
    dim: int | tuple[int, ...] | None
    eps: float
    dtype: torch.dtype | None = None

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        axes, numbers = reduced_axes(self.dim, len(shapes[0])), Numbers(order=self.order)
        function, dtype = (
            named.Normalize(self.eps),
            _result_dtype("normalize", inputs[0], self.dtype),
        )
        return Graph.of(
            building.named(function, axes, inputs, dtype, is_invariant, False, numbers), 1
        )

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        return _widened(self, "linalg_vector_norm", dtypes, device), dtypes


class AffineCall(NamedTuple):
    """Its inputs are the values, any weight and any bias."""

    name: str
    shape: Shape | int
    """That of the last axes, which are normalised; or else the first such axis."""
    eps: float | None
    has_weight: bool
    has_bias: bool
    dtype: torch.dtype | None = None

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        rank = len(shapes[0])
        dtype, *_ = [_result_dtype(self.name, each, self.dtype) for each in inputs]
        first = self.shape if isinstance(self.shape, int) else self._first_axis(self.shape, shapes)
        eps = torch.finfo(dtypes.working(inputs[0])).eps if self.eps is None else self.eps
        kind = affine.RootMeanSquare if self.name == "rms_norm" else affine.Standardise
        function, axes = kind(eps, self.has_weight, self.has_bias), tuple(range(first, rank))
        operation = building.named(function, axes, inputs, dtype, is_invariant, False, Numbers(0))
        return Graph.of(operation, len(inputs))

    def _first_axis(self, normalised: Shape, shapes: tuple[Shape, ...]) -> int:
        whole, *others = shapes
        if not normalised:
            raise RuntimeError("normalized_shape must have at least one axis")
        if any(shape != normalised for shape in others):
            raise RuntimeError(
                f"weight and bias must have the normalized_shape {normalised}, got "
                + " and ".join(map(str, others))
            )
        if whole[-len(normalised) :] != normalised:
            raise NormalizedShapeError(
                f"an input of shape {whole} does not end in the normalized_shape {normalised}"
            )
        return len(whole) - len(normalised)

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        return _widened(self, self.name, dtypes, device), dtypes


class NormalizedShapeError(ValueError, RuntimeError):
    """torch raises one or the other, by function."""


def _widened(call: Any, operator: str, inputs: Dtypes, device: str) -> Any:
    widens = not call.dtype and inputs[0] in AUTOCAST_DTYPES and autocast_widens(operator, device)
    return call._replace(dtype=torch.float32) if widens else call


def _result_dtype(name: str, given: torch.dtype, wanted: torch.dtype | None) -> torch.dtype:
    if wanted is not None:
        check_dtype(wanted)
    if not (dtype := wanted or given).is_floating_point:
        raise RuntimeError(f"{name} needs a floating-point dtype, got {dtype}")
    return dtypes.arithmetic(dtype)


def _rounded(graph: Graph, inputs: Dtypes, dtype: torch.dtype) -> tuple[int, Dtypes]:
    """The first input as `dtype`, and the inputs' dtypes. A kernel widens by itself."""
    is_exact = dtype.is_floating_point == inputs[0].is_floating_point
    if is_exact and dtypes.promote(inputs[0], dtype) == dtype:
        return 0, inputs
    return graph.call(lambda x: x.to(dtype), 0), (dtype, *inputs[1:])
