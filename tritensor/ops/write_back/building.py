"""Makes a write-back from a reduction and a function."""

from collections.abc import Sequence
from typing import Any

import torch

from tritensor.core import dtypes
from tritensor.core.operation import Dtypes, Record, Recording
from tritensor.ops.reduce.derivatives.chain import Mapping
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map
from tritensor.ops.write_back.functions import Application, Forward
from tritensor.ops.write_back.named import LogSoftmaxGradient, Named, SoftmaxDerivative
from tritensor.ops.write_back.operation import WriteBack
from tritensor.reducers.parameters import Numbers

_NO_NUMBERS = Numbers()


def unrounded(reduction: Reduce, inputs: Dtypes) -> Reduce:
    """With its axes kept, and with half types' results in float32."""
    values, map = reduction.values_dtype(inputs), reduction.map
    if not values.is_floating_point:
        return reduction._replace(keepdim=True)
    wide = dtypes.working(values)
    return reduction._replace(keepdim=True, dtype=wide, map=map and map._replace(dtype=wide))


def application(
    reduction: Reduce, read: int, inputs: Dtypes, function: Any, first_other: int, *reads: Any
) -> Application:
    """`reads` are its last fields."""
    operands, values = inputs[: read - reduction.masked], reduction.values_dtype(inputs[:read])
    mapping = Mapping(tuple(map(reduction.cast_of, operands)), values, reduction.map)
    return Application(
        function, mapping, tuple(range(first_other, len(inputs))), len(inputs), *reads
    )


def named(
    function: Named,
    axes: tuple[int, ...],
    inputs: Dtypes,
    dtype: torch.dtype,
    is_invariant: bool,
    masked: bool = False,
    numbers: Numbers = _NO_NUMBERS,
) -> WriteBack:
    """The function gets any mask as its first other input."""
    wide, read = dtypes.working(dtypes.promote(inputs[0], dtype)), 1 + masked
    reduction = Reduce((function.statistic,), axes, True, wide, masked, is_invariant, None, numbers)
    reduction = reduction._replace(saves=max(function.reads) > 0)
    applied = application(reduction, read, inputs, function, 1, function.reads, function.constants)
    return WriteBack(reduction, read, Forward(applied), (dtype,))


def from_result(
    function: SoftmaxDerivative | LogSoftmaxGradient,
    axes: tuple[int, ...],
    inputs: Dtypes,
    dtype: torch.dtype,
    is_invariant: bool,
) -> WriteBack:
    """A derivative whose inputs are a result, its gradient or tangent, and any mask."""
    wide = dtypes.working(dtypes.promote(*inputs[:2]))
    map, masked = Map(function.summand, dtype=wide), len(inputs) > 2
    reduction = Reduce((function.statistic,), axes, True, wide, masked, is_invariant, map)
    applied = application(reduction, len(inputs), inputs, function, 0, function.reads)
    return WriteBack(reduction, len(inputs), Forward(applied), (dtype,))


class SoftmaxWriteBack(WriteBack):
    """It saves its result, which the next layer keeps anyway, and not its input.

    Its Jacobian is symmetric, so gradients and tangents are found alike.
    """

    def recording(self, dtypes: Dtypes) -> Recording:
        return Recording(self, 1)

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return False, *[True] * len(dtypes)

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        gradient = self._times_jacobian(record, gradients[0], dtypes.arithmetic(record.dtypes[0]))
        return [gradient, None][: len(wanted)]

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        return [self._times_jacobian(record, tangents[0], self.dtypes[0])]

    def _times_jacobian(self, record: Record, factor: int | None, dtype: torch.dtype) -> int | None:
        if factor is None:
            return None
        inputs = *self.dtypes * 2, *record.dtypes[1:]
        operation = from_result(
            SoftmaxDerivative(), self.reduction.axes, inputs, dtype, self.reduction.is_invariant
        )
        return record.graph.apply(operation, [record.results[0], factor, *record.inputs[1:]])[0]
