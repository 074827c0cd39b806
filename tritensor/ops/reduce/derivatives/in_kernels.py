"""Derivatives of a reduction, as launches of the chain rule."""

from collections.abc import Sequence

import torch

from tritensor.core import dtypes
from tritensor.core.operation import Audience
from tritensor.core.tensors import Shape, TensorSpec, layout_of
from tritensor.ops.reduce.broadcast.operation import Broadcast
from tritensor.ops.reduce.derivatives.chain import Chain, Mapping, Term
from tritensor.ops.reduce.derivatives.values import ResultDerivative, Terms, Values
from tritensor.ops.reduce.problem.maps import Map
from tritensor.reducers.definition import NUMBERS


def pull_back(values: Values, terms: Terms, operands: Sequence[int]) -> dict[int, int]:
    """The gradient of each of these operands."""
    whole = [i for i in operands if not broadcast_axes(values.shape, values.record.input_specs[i])]
    whole = whole if values.record.audience is Audience.NOBODY else []
    found = dict(zip(whole, _broadcast(values, terms, whole), strict=True)) if whole else {}
    return found | {i: _sum_of_gradients(values, terms, i) for i in operands if i not in found}


def push_forward(values: Values, derivative: ResultDerivative, operand: int, tangent: int) -> int:
    return _sum(values, [(derivative, tangent)], operand, values.dtype)


def _broadcast(values: Values, terms: Terms, operands: Sequence[int]) -> Sequence[int]:
    record, labelling = values.record, values.labelling
    reads = [read for read in reads_of(terms) if isinstance(read, int)]
    inputs = [*values.operands(terms), *values.masks]
    labels = [labelling.inputs[record.inputs.index(value)] for value in inputs]
    inputs += [gradient for _, gradient in terms] + [record.results[read] for read in reads]
    results = (record.input_specs[operand] for operand in operands)
    operation = Broadcast(
        chain_of(values, terms, [*reads, *NUMBERS], tuple(operands)),
        values.shape,
        values.reduction.axes,
        (*labels, *[labelling.output] * (len(inputs) - len(labels))),
        tuple(
            TensorSpec.dense(spec.shape, dtypes.arithmetic(spec.dtype), layout_of(spec.strides))
            for spec in results
        ),
        values.reduction.numbers,
        values.dtype,
        "index" in reads_of(terms),
    )
    return record.graph.apply(operation, inputs, len(operands))


def _sum_of_gradients(values: Values, terms: Terms, operand: int) -> int:
    graph, spec = values.record.graph, values.record.input_specs[operand]
    missing = len(values.shape) - len(spec.shape)
    # Expanded, since without the operands nothing else has the values' shape.
    aligned = [(each, graph.call(values.expanded, gradient)) for each, gradient in terms]
    fields = {
        "axes": broadcast_axes(values.shape, spec),
        "keepdim": True,
        "layout": layout_of((0,) * missing + spec.strides),
    }
    total = _sum(values, aligned, operand, dtypes.arithmetic(spec.dtype), **fields)
    return graph.call(lambda t: t.view(spec.shape), total) if missing else total


def _sum(values: Values, terms: Terms, operand: int, dtype: torch.dtype, **fields: object) -> int:
    reads, factors = reads_of(terms), [factor for _, factor in terms]
    inputs = [*values.operands(terms), *values.masks, *factors]
    inputs += [values.as_read(read, factors[0]) for read in reads]
    map = Map(chain_of(values, terms, reads, operand))
    return values.record.graph.apply(values.sum(dtype, map=map, **fields), inputs)[0]


def broadcast_axes(shape: Shape, spec: TensorSpec) -> tuple[int, ...]:
    padded = (1,) * (len(shape) - len(spec.shape)) + tuple(spec.shape)
    return tuple(axis for axis, size in enumerate(padded) if size != shape[axis])


def reads_of(terms: Terms) -> list[int | str]:
    return [*dict.fromkeys(read for each, _ in terms for read in each.derivative.reads)]


def chain_of(
    values: Values, terms: Terms, reads: Sequence[int | str], wanted: int | tuple[int, ...]
) -> Chain:
    """For values that come as the operands, the mask, the terms' factors, and `reads`."""
    reduction, count = values.reduction, len(values.operands(terms))
    first_factor = count + len(values.masks)

    def term(position: int, each: ResultDerivative) -> Term:
        places = (first_factor + len(terms) + reads.index(read) for read in each.derivative.reads)
        return Term(each.derivative.formula, (first_factor + position, *places), each.skips_nan)

    casts = tuple(map(reduction.cast_of, values.record.dtypes[:count]))
    return Chain(
        tuple(term(position, each) for position, (each, _) in enumerate(terms)),
        Mapping(casts, values.dtype, reduction.map),
        count if values.masks else None,
        wanted,
        values.record.audience is Audience.AUTOGRAD,
    )
