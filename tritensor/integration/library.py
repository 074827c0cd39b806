"""The one torch operator, `tritensor::run`, through which compilers and modes see every operation.

An operator's arguments cannot hold a `@triton.jit` function, so it gets the operation by name.
"""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor import dispatch, operands
from tritensor.layout import TensorSpec
from tritensor.operation import Operation, concrete_shape, example, layout_of

LIBRARY = torch.library.Library("tritensor", "DEF")
LIBRARY.define("run(Tensor[] inputs, str operation) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)

# Never evicted, since a compiled graph may use a name at any later time.
_names: dict[Hashable, str] = {}
_named: dict[str, Any] = {}
_naming = threading.Lock()


def name_of(thing: Hashable) -> str:
    """It spells the thing out, since torch's disk caches take equal names for equal operations."""
    with _naming:
        if thing not in _names:
            name = repr(thing)
            name = _names[thing] = f"{name} #{len(_names)}" if name in _named else name
            _named[name] = thing
        return _names[thing]


def named(name: str) -> Any:
    if name not in _named:
        raise RuntimeError(
            f"this graph was traced in another process; trace it again to run {name}"
        )
    return _named[name]


def run(operation: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if operation.layout is None:
        # A graph's strides must hold for all its sizes, so the example's layout is made a rule.
        operation = operation._replace(layout=layout_of(_results(operation, inputs)[0].strides))
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.tritensor.run.default(list(inputs), name_of(operation))


def _results(operation: Operation, inputs: Sequence[Tensor]) -> tuple[TensorSpec, ...]:
    specs = (
        TensorSpec(concrete_shape(own.shape), tuple(map(example, own.stride())), own.dtype)
        for own in inputs
    )
    return operation.describe(tuple(map(operands.checked, specs)), None).results


def _real(inputs: list[Tensor], name: str) -> Sequence[Tensor]:
    return dispatch.run(named(name), inputs)


def _fake(inputs: list[Tensor], name: str) -> list[Tensor]:
    operation, device = named(name), operands.one_device(own.device for own in inputs)
    labelling = operation.labelling([own.dim() for own in inputs])
    results, shapes = _results(operation, inputs), [own.shape for own in inputs]
    labelling.require_agreement(shapes)
    shape = labelling.result_shape(shapes)
    return [
        torch.empty_permuted(shape, operation.layout[::-1], dtype=spec.dtype, device=device)
        for spec in results
    ]


LIBRARY.impl("run", _real, "CompositeExplicitAutograd")
torch.library.register_fake("tritensor::run", _fake, lib=LIBRARY)
