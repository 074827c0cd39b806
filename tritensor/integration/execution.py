"""Runs an operation below autograd: on shards, through torch's dispatcher, or directly."""

from collections.abc import Sequence

from torch import Tensor

from tritensor import dispatch, operands
from tritensor.integration import library
from tritensor.operation import Operation, Out


def execute(operation: Operation, inputs: Sequence[Tensor], out: Out) -> Sequence[Tensor]:
    tensors = [*inputs, *(out or ())]
    if not operands.is_traced(tensors):
        return dispatch.run(operation, inputs, out)
    if any(map(operands.is_sharded, tensors)):
        from tritensor.integration import sharding  # Importing DTensor takes a second.

        results = sharding.run(operation, inputs, execute)
    elif dispatch.interceptor.get() and any(tensor.is_meta for tensor in tensors):
        return dispatch.run(operation, inputs, out)
    else:
        results = [*library.run(operation, inputs)]
    return results if out is None else _copy_into(out, results)


def _copy_into(out: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
    operands.check_fit(out, results)
    operands.one_device(tensor.device for tensor in (*out, *results))
    for tensor, result in zip(out, results, strict=True):
        if tensor.shape != result.shape:
            tensor.resize_(result.shape)
        tensor.copy_(result)
    return out
