"""Runs an operation below autograd: on shards, through torch's dispatcher, or directly."""

from collections.abc import Sequence

from torch import Tensor

from tritensor.core.graph import Out
from tritensor.core.operation import Operation
from tritensor.core.tensors import is_sharded, one_device
from tritensor.engine import dispatch, outputs
from tritensor.pytorch import library
from tritensor.pytorch.context import is_traced


def execute(operation: Operation, inputs: Sequence[Tensor], out: Out) -> Sequence[Tensor]:
    tensors = [*inputs, *(out or ())]
    if not is_traced(tensors):
        return dispatch.run(operation, inputs, out)
    if any(map(is_sharded, tensors)):
        from tritensor.pytorch import sharding  # Importing DTensor takes a second.

        results = sharding.run(operation, inputs, execute)
    else:
        results = [*library.run(operation, inputs)]
    return results if out is None else copy_into(out, results)


def copy_into(out: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
    outputs.check_fit(out, results)
    one_device(tensor.device for tensor in (*out, *results))
    for tensor, result in zip(out, results, strict=True):
        if tensor.shape != result.shape:
            tensor.resize_(result.shape)
        tensor.copy_(result)
    return out
