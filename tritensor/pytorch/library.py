"""The operators through which compilers and modes see tritensor. Each takes its work as text.

`tritensor::run` is one operation. `tritensor::call` is a public call, which comes down to those.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from tritensor.compat import torch_internals
from tritensor.core.operation import Operation
from tritensor.core.tensors import TensorSpec, layout_of, one_device, traced_spec_of
from tritensor.engine import dispatch, serial

LIBRARY = torch.library.Library("tritensor", "DEF")
for _name in ("run", "call"):
    LIBRARY.define(
        f"{_name}(Tensor[] inputs, str text) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag
    )

text_of = functools.lru_cache(dispatch.CACHED_CALLS)(serial.dumps)


def run(operation: Operation, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if operation.layout is None:
        # A graph's strides must hold for all its sizes, so the example's layout is made a rule.
        operation = operation.laid_out(layout_of(_results(operation, inputs)[0].strides))
    with torch_internals.below_autograd():
        return torch.ops.tritensor.run.default(list(inputs), text_of(operation))


def _results(operation: Operation, inputs: Sequence[Tensor]) -> Sequence[TensorSpec]:
    specs = tuple(traced_spec_of(tensor).concrete() for tensor in inputs)
    return dispatch.problem_of(operation, specs, None).results


def _real(inputs: list[Tensor], text: str) -> Sequence[Tensor]:
    return dispatch.run(serial.loads(text), inputs)


def _fake(inputs: list[Tensor], text: str) -> list[Tensor]:
    operation, device = serial.loads(text), one_device(tensor.device for tensor in inputs)
    labelling = operation.labelling([tensor.dim() for tensor in inputs])
    results, shapes = _results(operation, inputs), [tensor.shape for tensor in inputs]
    labelling.require_agreement(shapes)
    made = (labelling.result_shape(shapes, output) for output in labelling.outputs(len(results)))
    return [
        torch.empty_permuted(shape, operation.layout[::-1], dtype=spec.dtype, device=device)
        for spec, shape in zip(results, made, strict=True)
    ]


LIBRARY.impl("run", _real, "CompositeExplicitAutograd")
torch.library.register_fake("tritensor::run", _fake, lib=LIBRARY)
