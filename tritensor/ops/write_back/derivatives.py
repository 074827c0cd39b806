"""Derivatives of a write-back.

A gradient is itself a write-back. Where autograd or a subclass must see the steps, and for
tangents, the rules of a reduction and of a map are chained instead.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tritensor.core import dtypes
from tritensor.core.operation import Audience, Record
from tritensor.core.tensors import TensorSpec, concrete_shape
from tritensor.ops.reduce.derivatives import in_kernels, rules
from tritensor.ops.reduce.derivatives.values import Terms, Values
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.write_back.affine import Affine
from tritensor.ops.write_back.arguments import WriteBackArguments
from tritensor.ops.write_back.functions import Application, Backward, Cotangents
from tritensor.ops.write_back.gradients import Formulas, Gradients
from tritensor.reducers.definition import NUMBERS


def pull_back(
    forward: WriteBackArguments,
    record: Record,
    gradients: Sequence[int | None],
    wanted: Sequence[bool],
) -> Sequence[int | None]:
    gradient, *of_statistics = gradients
    is_plain = record.audience in (Audience.NOBODY, Audience.COMPILER)
    is_fusable = is_plain and all(each is None for each in of_statistics)
    if is_fusable and gradient is not None and (found := _fused(forward, record, gradient, wanted)):
        return [found.get(i) for i in range(len(wanted))]

    count, application = len(wanted), forward.function.application
    of_reduction, mapping, of_mapping = _parts(forward, record)
    varying = _varying(forward, of_reduction) if any(wanted[: forward.read]) else []
    by_reads = [read in varying for read in application.reads]
    direct = [*mapping.pull_back(of_mapping, [gradient], [*wanted, *by_reads])]
    for read, each in zip(application.reads, direct[count:], strict=True):
        of_statistics[read] = _total(record, of_statistics[read], each)
    if any(each is not None for each in of_statistics):
        indirect = forward.reduction.pull_back(of_reduction, of_statistics, wanted[: forward.read])
        direct[: forward.read] = map(partial(_total, record), direct, indirect)
    return direct[:count]


def push_forward(
    forward: WriteBackArguments, record: Record, tangents: Sequence[int | None]
) -> Sequence[int | None]:
    of_reduction, mapping, of_mapping = _parts(forward, record)
    pushed: Sequence[int | None] = [None] * forward.summaries
    if rules.has_derivative(forward.reduction, of_reduction.dtypes):
        pushed = forward.reduction.push_forward(of_reduction, tangents[: forward.read])
    read = [pushed[i] for i in forward.function.application.reads]
    return [*mapping.push_forward(of_mapping, [*tangents, *read]), *pushed]


def _total(record: Record, *terms: int | None) -> int | None:
    return record.total([term for term in terms if term is not None])


def _of_reduction(forward: WriteBackArguments, record: Record) -> Record:
    specs, inputs = record.input_specs[: forward.read], record.inputs[: forward.read]
    return record._replace(input_specs=specs, inputs=inputs, results=record.results[1:])


def _varying(forward: WriteBackArguments, of_reduction: Record) -> list[int]:
    """The statistics through which a gradient flows."""
    application = forward.function.application
    found = rules.differentiable_results(forward.reduction, of_reduction.dtypes)
    return sorted(found & {*application.reads} - {*application.constants})


def _parts(forward: WriteBackArguments, record: Record) -> tuple[Record, Reduce, Record]:
    """The reduction's record, and the map with its record.

    Half inputs count as float32, since a gradient's two parts largely cancel.
    """
    specs = [
        spec._replace(dtype=dtypes.working(spec.dtype)) if spec.dtype.is_floating_point else spec
        for spec in record.input_specs
    ]
    of_reduction = _of_reduction(forward, record._replace(input_specs=specs))
    shapes = [spec.shape for spec in specs]
    shape = forward.reduction.labelling([*map(len, shapes)]).result_shape(shapes)
    dense = TensorSpec.dense(concrete_shape(shape), specs[0].dtype)._replace(shape=shape)
    reads = forward.function.application.reads
    of_mapping = record._replace(
        input_specs=specs + [dense._replace(dtype=forward.dtypes[1 + i]) for i in reads],
        inputs=[*record.inputs, *[of_reduction.results[i] for i in reads]],
        results=record.results[:1],
    )
    return of_reduction, forward.mapping(forward.working_dtype(record.dtypes)), of_mapping


def _fused(
    forward: WriteBackArguments, record: Record, gradient: int, wanted: Sequence[bool]
) -> dict[int, int] | None:
    """None if no gradient flows through the statistics, or if it would have to be added up."""
    of_reduction, application = _of_reduction(forward, record), forward.function.application
    operands = [i for i in range(forward.read) if wanted[i]]
    if not (operands and (varying := _varying(forward, of_reduction))):
        return None
    values, specs = rules.values_of(forward.reduction, of_reduction), record.input_specs
    if any(in_kernels.broadcast_axes(values.shape, specs[i]) for i in operands):
        return None
    terms = [(each, gradient) for each in values.derivatives if each.result in varying]
    reads = [*application.reads, *in_kernels.reads_of(terms)]
    stored = [*dict.fromkeys(read for read in reads if isinstance(read, int))]
    function = application.function
    formulas: Formulas = (
        function.formulas
        if isinstance(function, Affine)
        else _ChainRule(application, values, terms, stored)
    )
    inputs = [*record.inputs, *[of_reduction.results[i] for i in stored], gradient]
    fields = values.shape, forward.reduction, forward.working_dtype(record.dtypes), formulas
    gradients = Gradients(type(forward), record.graph, inputs, specs, *fields)
    return gradients.of([i for i, is_wanted in enumerate(wanted) if is_wanted])


class _ChainRule:
    """`Formulas` for any function, on its inputs, the `stored` statistics and the gradient."""

    def __init__(
        self, application: Application, values: Values, terms: Terms, stored: Sequence[int]
    ) -> None:
        self._values, self._terms, self._reads = values, terms, in_kernels.reads_of(terms)
        self.sum_count, self.is_indexed = len(terms), "index" in self._reads
        count = application.input_count
        self._places: dict[int | str, int] = {read: count + i for i, read in enumerate(stored)}
        arguments = *range(count), *[self._places[read] for read in application.reads]
        self._cotangents = Cotangents(application, arguments, count + len(stored), ())

    def summands(self) -> Cotangents:
        return self.direct(tuple([self._places[each.result] for each, _ in self._terms]))

    def direct(self, inputs: tuple[int, ...]) -> Cotangents:
        return replace(self._cotangents, by=inputs)

    def finished(self, inputs: tuple[int, ...]) -> Backward:
        values, first_sum = self._values, self._cotangents.gradient + 1
        first_number = first_sum + self.sum_count
        places = self._places | {name: first_number + i for i, name in enumerate(NUMBERS)}
        arguments = (
            *range(len(values.operands(self._terms))),
            *range(values.operand_count, values.operand_count + len(values.masks)),
            *range(first_sum, first_number),
            *[places[read] for read in self._reads],
        )
        operands = tuple([i for i in inputs if i < values.operand_count])
        chain = in_kernels.chain_of(values, self._terms, self._reads, operands)
        return Backward(self.direct(inputs), chain, arguments)
