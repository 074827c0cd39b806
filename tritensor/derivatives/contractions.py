"""Differentiates a contraction. An operand's gradient contracts the result's with the others."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tritensor import dtypes
from tritensor.contraction.call.equation import Equation
from tritensor.contraction.call.steps import break_up
from tritensor.contraction.problem.operation import Contract, accumulator
from tritensor.derivatives import reductions
from tritensor.derivatives.record import Metadata, Record, in_kind_of
from tritensor.operation import (
    Form,
    Labels,
    Layout,
    Steps,
    View,
    concrete_shape,
    example,
    layout_of,
    run_steps,
)
from tritensor.reduction.problem.operation import Reduce


def recorded(operation: Contract) -> tuple[Contract, None]:
    return operation, None


def check(operation: Contract, inputs: Sequence[Tensor]) -> None:
    if _has_users_epilogue(operation):
        reductions.check(_epilogue_as_map(operation), inputs)


def needed(operation: Contract, wanted: tuple[bool, ...]) -> tuple[list[bool], list[bool]]:
    """An operand is saved only for the sake of another's gradient."""
    return [_has_users_epilogue(operation) or sum(wanted) > own for own in wanted], [False]


def pull_back(
    record: Record, gradients: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    (gradient,) = gradients
    if gradient is None:
        return [None] * len(wanted)
    if not _has_users_epilogue(record.operation):
        return _gradients(record, gradient, wanted)
    product, epilogue = _unfused(record)
    count = len(product.inputs)
    by_sum, *by_extras = reductions.pull_back(
        epilogue, gradients, [any(wanted[:count]), *wanted[count:]]
    )
    product = product._replace(operation=product.operation._replace(dtype=record.operation.dtype))
    return [*pull_back(product, [by_sum], wanted[:count]), *by_extras]


def push_forward(record: Record, tangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    operation, inputs = record.operation, record.inputs
    if dtypes.is_integral(operation.dtype):
        return [None]
    if _has_users_epilogue(operation):
        product, epilogue = _unfused(record)
        count = len(product.inputs)
        of_sum = push_forward(product, tangents[:count])
        return reductions.push_forward(epilogue, [*of_sum, *tangents[count:]])
    terms = [
        record.apply(operation, [*inputs[:i], tangent, *inputs[i + 1 :]], None)[0]
        for i, tangent in enumerate(tangents)
        if tangent is not None
    ]
    return [functools.reduce(operator.add, terms) if terms else None]


def _has_users_epilogue(operation: Contract) -> bool:
    return operation.epilogue is not None and operation.factor_labels is None


def _epilogue_as_map(operation: Contract) -> Reduce:
    functions = operation.epilogue, operation.derivative
    return Reduce(("sum",), (), False, None, False, operation.is_invariant, *functions)


def _unfused(record: Record) -> tuple[Record, Record]:
    """The sum of products, which is computed again, and the epilogue on it."""
    operation, inputs, results, metadata, apply = record
    count = len(operation.equation.inputs)
    wide = accumulator([own.dtype for own in metadata[:count]], operation.dtype)
    plain = operation._replace(dtype=wide, epilogue=None, derivative=None)
    (total,) = apply(plain, inputs[:count], None)
    of_total = Metadata(total.shape, total.stride(), wide)
    return (
        Record(plain, inputs[:count], [total], metadata[:count], apply),
        Record(
            _epilogue_as_map(operation),
            [total, *inputs[count:]],
            results,
            [of_total, *metadata[count:]],
            apply,
        ),
    )


class _Gradient(NamedTuple):
    steps: Steps
    incoming: torch.dtype
    """What the result's gradient is cast to."""
    labels: Labels
    """Of what the steps give."""
    own_labels: Labels


def _gradients(record: Record, gradient: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
    """The largest operand's comes last, so that the operand can be freed to make room for it."""
    sizes = [math.prod(map(example, own.shape)) for own in record.metadata]
    order = sorted(itertools.compress(range(len(wanted)), wanted), key=sizes.__getitem__)
    found: list[Tensor | None] = [None] * len(wanted)
    for operand in order:
        if operand == order[-1]:
            record.inputs[operand] = None
        found[operand] = _gradient(record, gradient, operand)
    return found


def _gradient(record: Record, gradient: Tensor, operand: int) -> Tensor:
    own = record.metadata[operand]
    forms = tuple([Form(concrete_shape(shape), dtype) for shape, _, dtype in record.metadata])
    plan = _plan(record.operation, forms, operand, layout_of(own.strides))
    others = [tensor for i, tensor in enumerate(record.inputs) if i != operand]
    inputs = [gradient.to(plan.incoming), *(t.conj() if t.is_complex() else t for t in others)]
    result = in_kind_of(run_steps(plan.steps, record.apply, inputs, None)[0], own.dtype)
    if plan.labels == plan.own_labels and result.shape == own.shape:
        return result
    return _spread_out(result, plan.labels, plan.own_labels, own.shape)


@functools.lru_cache(4096)
def _plan(operation: Contract, forms: tuple[Form, ...], operand: int, layout: Layout) -> _Gradient:
    shapes = [form.shape for form in forms]
    labelling = operation.labelling([len(shape) for shape in shapes])
    sizes, output = labelling.sizes(shapes), operation.equation.output
    terms, others = list(labelling.inputs), list(forms)
    own_labels, own = terms.pop(operand), others.pop(operand)
    # An axis that the operand broadcast along is summed, and one that it alone has is expanded.
    elsewhere = set(output).union(*terms)
    pairs = zip(own_labels, own.shape, strict=True)
    labels = tuple(dict.fromkeys(k for k, size in pairs if k in elsewhere and size == sizes[k]))

    # A wider result's gradient is cast back, as tensor cores need; but float16 lacks the range.
    common = dtypes.promote(*(form.dtype for form in forms))
    incoming = common if common == torch.bfloat16 else operation.dtype
    if not others:
        return _Gradient(View(output, labels), incoming, labels, own_labels)
    dtype = dtypes.arithmetic(own.dtype)
    in_memory = [k for k in dict.fromkeys(own_labels[axis] for axis in layout) if k in labels]
    # A tile lies within one batch, so it would store such a gradient element by element.
    is_scattered = bool(in_memory) and all(in_memory[0] in own for own in (output, *terms))
    equation = Equation((output, *terms), labels)
    is_free = is_scattered and len(terms) == 1 and equation.has_matrices
    whole = Contract(
        equation,
        dtypes.promote(dtype, torch.complex64) if incoming.is_complex else dtype,
        operation.allows_tf32,
        operation.is_invariant,
        None if is_free else tuple(map(labels.index, in_memory)),
    )
    steps = break_up(whole, [Form(labelling.result_shape(shapes), incoming), *others])
    return _Gradient(steps, incoming, labels, own_labels)


def _spread_out(tensor: Tensor, labels: Labels, wanted: Labels, shape: Sequence[int]) -> Tensor:
    """Expand along the labels that the tensor lacks, and put a repeated one's on the diagonal."""
    sizes = dict(zip(wanted, shape, strict=True))
    for axis, label in enumerate(sizes):
        tensor = tensor if label in labels else tensor.unsqueeze(axis)
    tensor = tensor.expand(*sizes.values()) if sizes else tensor
    for axis, label in enumerate(wanted):
        if (first := wanted.index(label)) < axis:
            tensor = tensor.movedim(first, -1).diag_embed(0, first, axis)
    return tensor
