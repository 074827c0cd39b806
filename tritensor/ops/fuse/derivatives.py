"""Differentiates a fused reduction by the rules of its two parts.

Each step of the reduction's rules that reads the product is fused in turn. The one that gives the
product's gradient runs in slices, and the product's own rules take each before the next is made.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tritensor.core.graph import Graph
from tritensor.core.operation import Audience, Record
from tritensor.core.tensors import TensorSpec, concrete_shape
from tritensor.ops.contract.operation import Contract
from tritensor.ops.fuse import slicing
from tritensor.ops.fuse.arguments import FuseArguments
from tritensor.ops.fuse.problem import OPERANDS

_PRODUCT, _HELD = -1, -2  # Values that no graph has.


class _FusingGraph(Graph):
    """Adds its steps to another graph, with the operands in place of the product."""

    def __init__(self, fused: FuseArguments, record: Record, holds: bool = False) -> None:
        self._fused, self._record, self._holds = fused, record, holds
        self.held: tuple[Any, Sequence[int]] | None = None
        """The step that would store a whole gradient, and its other inputs."""

    def apply(self, action: Any, inputs: Sequence[int], result_count: int = 1) -> range:
        if inputs[0] == _PRODUCT:
            if self._holds and action.map.is_chain_rule:
                self.held = action, inputs[1:]
                return range(_HELD, _HELD + 1)
            action = self._fused._replace(reduction=action)
            inputs = [*self._record.inputs[:OPERANDS], *inputs[1:]]
        return self._record.graph.apply(action, inputs, result_count)


def pull_back(
    fused: FuseArguments, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
) -> list[int | None]:
    of_reduction, others = _of_reduction(fused, record), wanted[OPERANDS:]
    _, *by_extras = fused.reduction.pull_back(of_reduction, gradients, [False, *others])
    graph = _FusingGraph(fused, record, holds=True)
    only_product = [any(wanted[:OPERANDS]), *[False] * len(others)]
    fused.reduction.pull_back(of_reduction._replace(graph=graph), gradients, only_product)
    if graph.held is None:
        return [*[None] * OPERANDS, *by_extras]
    return [*_in_slices(fused, record, *graph.held, wanted[:OPERANDS]), *by_extras]


def push_forward(
    fused: FuseArguments, record: Record, tangents: Sequence[int | None]
) -> Sequence[int | None]:
    """The product's tangent is stored whole."""
    of_product = None
    if any(tangent is not None for tangent in tangents[:OPERANDS]):
        specs, operands = record.input_specs[:OPERANDS], record.inputs[:OPERANDS]
        product, its_record = _recorded(fused.unrounded(record.dtypes), record, specs, operands)
        of_product = product.push_forward(its_record, tangents[:OPERANDS])[0]
    of_reduction = _of_reduction(fused, record)
    return fused.reduction.push_forward(of_reduction, [of_product, *tangents[OPERANDS:]])


def _of_reduction(fused: FuseArguments, record: Record) -> Record:
    shapes = [spec.shape for spec in record.input_specs[:OPERANDS]]
    shape = fused.product.labelling([*map(len, shapes)]).result_shape(shapes)
    dense = TensorSpec.dense(concrete_shape(shape), fused.reduced_dtypes(record.dtypes)[0])
    return Record(
        _FusingGraph(fused, record),
        # Only whole operations can be fused.
        Audience.DISPATCHER if record.audience is Audience.NOBODY else record.audience,
        [dense._replace(shape=shape), *record.input_specs[OPERANDS:]],
        [_PRODUCT, *record.inputs[OPERANDS:]],
        record.results,
    )


def _recorded(
    product: Any, record: Record, specs: Sequence[TensorSpec], operands: Sequence[int]
) -> tuple[Any, Record]:
    """As if autograd had recorded the product, which runs again if its rules read its results."""
    input_dtypes = tuple([spec.dtype for spec in specs])
    product = product.recording(input_dtypes).operation
    saved = product.saved(input_dtypes, [True] * OPERANDS)[OPERANDS:]
    results = record.graph.apply(product, operands, len(saved)) if any(saved) else [_HELD]
    return product, record._replace(input_specs=specs, inputs=operands, results=results)


def _in_slices(
    fused: FuseArguments, record: Record, chain: Any, others: Sequence[int], wanted: Sequence[bool]
) -> Sequence[int | None]:
    graph, specs = record.graph, record.input_specs[:OPERANDS]
    # Tensor cores need a narrow gradient, but float16 would lose the small ones.
    is_bfloat16 = {spec.dtype for spec in specs} == {torch.bfloat16}
    is_narrow = is_bfloat16 and isinstance(fused.product, Contract)
    dtype = torch.bfloat16 if is_narrow else fused.reduced_dtypes(record.dtypes)[0]
    by_product: Any = fused._replace(reduction=chain._replace(dtype=dtype))

    def gradients(specs: Sequence[TensorSpec], inputs: Sequence[int]) -> Sequence[int | None]:
        (gradient,) = graph.apply(by_product, inputs)
        product = fused.product._replace(dtype=dtype)
        product, its_record = _recorded(product, record, specs, inputs[:OPERANDS])
        unused = [None] * (len(its_record.results) - 1)
        return product.pull_back(its_record, [gradient, *unused], wanted)

    inputs = [*record.inputs[:OPERANDS], *others]
    labelling = fused.product.labelling([len(spec.shape) for spec in specs])
    # A subclass may hold shards, which slices would have to gather.
    slices = [] if record.audience is Audience.DISPATCHER else slicing.cut(labelling, specs, dtype)
    if not slices:
        return gradients(specs, inputs)
    totals: Sequence[int | None] = [None] * OPERANDS
    for part in slices:
        totals = part.gathered(graph, totals, gradients(part.specs, part.of(graph, inputs)))
    return totals
