"""Differentiates a contraction. An operand's gradient contracts the result's with the others."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.labelling import Labelling, Labels
from tritensor.core.operation import Dtypes, Record, in_kind_of
from tritensor.core.tensors import Layout, TensorSpec, concrete_shape, example, layout_of
from tritensor.ops.contract.arguments import ContractArguments, accumulator
from tritensor.ops.contract.equations.equation import Equation
from tritensor.ops.contract.steps import add_steps, as_view
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map


def require_derivative(step: ContractArguments, inputs: Dtypes) -> None:
    if _has_users_epilogue(step):
        _epilogue_as_map(step, inputs).require_derivative(inputs)


def saved(step: ContractArguments, wanted: Sequence[bool]) -> list[bool]:
    """An operand is saved only for the sake of another's gradient."""
    return [*(_has_users_epilogue(step) or sum(wanted) > is_wanted for is_wanted in wanted), False]


def pull_back(
    step: ContractArguments, record: Record, gradient: int | None, wanted: Sequence[bool]
) -> list[int | None]:
    if gradient is None:
        return [None] * len(wanted)
    if not _has_users_epilogue(step):
        return _gradients(step, record, gradient, step.dtype, wanted)
    plain, of_product, epilogue, of_epilogue = _unfused(step, record)
    count = len(of_product.inputs)
    wanted_of_epilogue = [any(wanted[:count]), *wanted[count:]]
    by_sum, *by_extras = epilogue.pull_back(of_epilogue, [gradient], wanted_of_epilogue)
    if by_sum is None:
        return [*[None] * count, *by_extras]
    narrow = plain._replace(dtype=step.dtype)
    return [*_gradients(narrow, of_product, by_sum, plain.dtype, wanted[:count]), *by_extras]


def push_forward(step: Any, record: Record, tangents: Sequence[int | None]) -> int | None:
    if dtypes.is_integral(step.dtype):
        return None
    if _has_users_epilogue(step):
        plain, of_product, epilogue, of_epilogue = _unfused(step, record)
        count = len(of_product.inputs)
        of_sum = push_forward(plain, of_product, tangents[:count])
        return epilogue.push_forward(of_epilogue, [of_sum, *tangents[count:]])[0]
    inputs = record.inputs
    terms = [
        record.graph.apply(step, [*inputs[:i], tangent, *inputs[i + 1 :]])[0]
        for i, tangent in enumerate(tangents)
        if tangent is not None
    ]
    return record.total(terms)


def _has_users_epilogue(step: ContractArguments) -> bool:
    return step.epilogue is not None and step.factor_labels is None


def _epilogue_as_map(step: ContractArguments, inputs: Dtypes) -> Reduce:
    wide = accumulator(inputs[: len(step.equation.inputs)], step.dtype)
    values = dtypes.promote(wide, step.dtype, *inputs[len(step.equation.inputs) :])
    map = Map(step.epilogue, step.derivative, values)
    return Reduce(("sum",), (), False, None, False, step.is_invariant, map)


def _unfused(step: Any, record: Record) -> tuple[Any, Record, Reduce, Record]:
    """The sum of products, which is computed again, and the epilogue on it, with their records."""
    count, specs = len(step.equation.inputs), record.input_specs
    wide = accumulator(record.dtypes[:count], step.dtype)
    shapes = [spec.shape for spec in specs[:count]]
    plain = step._replace(dtype=wide, epilogue=None, derivative=None)
    shape = plain.labelling([*map(len, shapes)]).result_shape(shapes)
    concrete = tuple(spec.concrete() for spec in specs[:count])
    layout = layout_of(plain.describe(concrete, None).results[0].strides)
    plain = plain._replace(layout=layout)
    total = record.graph.apply(plain, record.inputs[:count])
    strides = TensorSpec.dense(concrete_shape(shape), wide, layout).strides
    return (
        plain,
        record._replace(input_specs=specs[:count], inputs=record.inputs[:count], results=total),
        _epilogue_as_map(step, record.dtypes),
        record._replace(
            input_specs=[TensorSpec(shape, strides, wide), *specs[count:]],
            inputs=[*total, *record.inputs[count:]],
        ),
    )


def _gradients(
    step: ContractArguments,
    record: Record,
    gradient: int,
    given: torch.dtype,
    wanted: Sequence[bool],
) -> list[int | None]:
    """The largest operand's comes last, so that the operand is freed to make room for it."""
    # A wider result's gradient is cast back, as tensor cores need; but float16 lacks the range.
    common = dtypes.promote(*record.dtypes)
    dtype = common if common == torch.bfloat16 else step.dtype
    if dtype != given:
        gradient = record.graph.call(partial(Tensor.to, dtype=dtype), gradient)
    sizes = [math.prod(map(example, spec.shape)) for spec in record.input_specs]
    found: list[int | None] = [None] * len(wanted)
    for operand in sorted(itertools.compress(range(len(wanted)), wanted), key=sizes.__getitem__):
        found[operand] = _gradient(step, record, gradient, dtype, operand)
    return found


def _gradient(step: Any, record: Record, gradient: int, incoming: torch.dtype, operand: int) -> int:
    graph, spec, output = record.graph, record.input_specs[operand], step.equation.output
    shapes = [concrete_shape(each.shape) for each in record.input_specs]
    labelling = step.labelling([*map(len, shapes)])
    sizes, result_shape = labelling.sizes(shapes), labelling.result_shape(shapes)
    terms, others, other_dtypes = list(labelling.inputs), list(record.inputs), list(record.dtypes)
    its_labels, its_shape = terms.pop(operand), shapes.pop(operand)
    del others[operand], other_dtypes[operand]
    # An axis that the operand broadcast along is summed, and one that it alone has is expanded.
    elsewhere = set(output).union(*terms)
    pairs = zip(its_labels, its_shape, strict=True)
    labels = tuple(dict.fromkeys(k for k, size in pairs if k in elsewhere and size == sizes[k]))

    if others:
        equation, dtype = Equation((output, *terms), labels), dtypes.arithmetic(spec.dtype)
        whole = type(step)(
            equation,
            dtypes.promote(dtype, torch.complex64) if incoming.is_complex else dtype,
            step.allows_tf32,
            step.is_invariant,
            _layout(equation, [its_labels[axis] for axis in layout_of(spec.strides)]),
        )
        conjugates = [
            graph.call(Tensor.conj, other) if other_dtype.is_complex else other
            for other, other_dtype in zip(others, other_dtypes, strict=True)
        ]
        operands = [gradient, *conjugates], [result_shape, *shapes], (incoming, *other_dtypes)
        result = add_steps(graph, whole, *operands)
    else:
        result = graph.call(partial(as_view, output, labels), gradient)
    if incoming.is_complex:
        result = graph.call(partial(in_kind_of, dtype=spec.dtype), result)
    # Along a label that the others only broadcast, the sum has size 1.
    reached = Labelling((output, *terms), labels).result_shape([result_shape, *shapes])
    if labels == its_labels and reached == its_shape:
        return result
    return graph.call(partial(_spread_out, labels, its_labels, spec.shape), result)


def _layout(equation: Equation, fastest_first: Sequence[int]) -> Layout | None:
    """The operand's, unless its fastest axis is a batch axis.

    A tile lies within one batch, so it would store such a gradient element by element.
    """
    in_memory = [label for label in dict.fromkeys(fastest_first) if label in equation.output]
    is_scattered = bool(in_memory) and all(in_memory[0] in term for term in equation.inputs)
    if is_scattered and len(equation.inputs) == 2 and equation.has_matrices:
        return None
    return tuple(map(equation.output.index, in_memory))


def _spread_out(labels: Labels, wanted: Labels, shape: Sequence[int], tensor: Tensor) -> Tensor:
    """Expand along the labels that the tensor lacks, and put a repeated one's on the diagonal."""
    sizes = dict(zip(wanted, shape, strict=True))
    for axis, label in enumerate(sizes):
        tensor = tensor if label in labels else tensor.unsqueeze(axis)
    tensor = tensor.expand(*sizes.values()) if sizes else tensor
    for axis, label in enumerate(wanted):
        if (first := wanted.index(label)) < axis:
            tensor = tensor.movedim(first, -1).diag_embed(0, first, axis)
    return tensor
