"""What a reduction's derivative needs, and which of three routes computes it.

A gradient on plain tensors is one launch of the broadcast kernel. An operand that was broadcast
needs a sum, and so does a tangent: those are reductions whose map is the chain rule. Where autograd
or a compiler must see inside, and for complex numbers, the formulas run as torch operations.
"""

from collections.abc import Iterable, Iterator, Sequence

from tritensor.core import dtypes
from tritensor.core.operation import Audience, Dtypes, MissingDerivativeError, Record
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.arguments import ReduceArguments
from tritensor.ops.reduce.derivatives import in_kernels, in_torch
from tritensor.ops.reduce.derivatives.values import ResultDerivative, Values
from tritensor.reducers.reducer import Reducer


def has_derivative(reduction: ReduceArguments, inputs: Dtypes) -> bool:
    if dtypes.is_integral(reduction.values_dtype(inputs)):
        return False
    return any(any(each.derivatives) for each in reduction.definitions(inputs))


def differentiable_results(reduction: ReduceArguments, inputs: Dtypes) -> set[int]:
    derivatives = _derivatives(reduction, inputs) if has_derivative(reduction, inputs) else ()
    return {each.result for each in derivatives}


def require_derivative(reduction: ReduceArguments, inputs: Dtypes) -> None:
    if reduction.map and reduction.map.is_chain_rule:
        return  # torch.func records every gradient, in case a second derivative is asked for.
    _require_formulas(reduction, _derivatives(reduction, inputs))
    if _has_users_function(reduction) and any(dtype.is_complex for dtype in inputs):
        raise NotImplementedError(
            "an input requires grad, but your own map, reducer or epilogue can be differentiated "
            "only on real values, and one input is complex"
        )


def saved(reduction: ReduceArguments, inputs: Dtypes) -> list[bool]:
    """As in torch, a sum keeps neither its input nor its result alive."""
    derivatives = [*_derivatives(reduction, inputs)]
    reads_values = reduction.map is not None or any(each.reads_value for each in derivatives)
    read = {position for each in derivatives for position in each.derivative.reads}
    count = sum(each.result_count for each in reduction.definitions(inputs))
    of_inputs = [reads_values] * (len(inputs) - reduction.masked) + [True] * reduction.masked
    return of_inputs + [position in read for position in range(count)]


def pull_back(
    reduction: ReduceArguments,
    record: Record,
    gradients: Sequence[int | None],
    wanted: Sequence[bool],
) -> list[int | None]:
    values = values_of(reduction, record)
    terms = [(each, gradients[each.result]) for each in values.derivatives]
    given = [(derivative, gradient) for derivative, gradient in terms if gradient is not None]
    operands = [operand for operand in range(values.operand_count) if wanted[operand]]
    found: dict[int, int] = {}
    if given and operands:
        runs_in_torch = _suits_torch(values) or (
            record.audience is Audience.COMPILER
            and not (_has_users_function(reduction) or reduction.is_invariant)
        )
        if (expanded := in_torch.as_a_view(values, given)) is not None:
            found = {0: expanded}
        elif runs_in_torch:
            found = {0: in_torch.pull_back(values, given)}
        elif _needs_stored_values(values):
            return _through_stored_values(values, gradients, wanted)
        else:
            found = in_kernels.pull_back(values, given, operands)
    return [found.get(operand) for operand in range(len(wanted))]


def push_forward(
    reduction: ReduceArguments, record: Record, tangents: Sequence[int | None]
) -> list[int | None]:
    values = values_of(reduction, record)
    route = in_torch if _suits_torch(values) else in_kernels
    given = [
        (i, tangent)
        for i, tangent in enumerate(tangents[: values.operand_count])
        if tangent is not None
    ]
    pushed: list[int | None] = [None] * len(record.results)
    for each in values.derivatives:
        pushed[each.result] = record.total(
            [route.push_forward(values, each, *pair) for pair in given]
        )
    return pushed


def _needs_stored_values(values: Values) -> bool:
    """Whether a second derivative of a statistic of a map would read whole slices."""
    reduction = values.reduction
    is_traced = reduction.map is not None and reduction.map.is_traced
    reads_slices = any(each.derivative.in_torch for each in values.derivatives)
    return is_traced and reads_slices and values.record.audience is Audience.AUTOGRAD


def _through_stored_values(
    values: Values, gradients: Sequence[int | None], wanted: Sequence[bool]
) -> list[int | None]:
    record, count, map = values.record, values.operand_count, values.reduction.map
    assert map is not None
    mapping = values.sum(values.dtype, axes=(), map=map._replace(dtype=values.dtype))
    stored = record.graph.apply(mapping, record.inputs[:count])
    spec = TensorSpec(values.shape, (0,) * len(values.shape), values.dtype)
    of_statistics = record._replace(
        input_specs=[spec, *record.input_specs[count:]], inputs=[*stored, *values.masks]
    )
    statistics = values.reduction._replace(map=None, dtype=None)
    by_values = pull_back(statistics, of_statistics, gradients, [True])
    masked = mapping._replace(masked=values.reduction.masked)
    return pull_back(masked, record._replace(results=stored), by_values, wanted)


def values_of(reduction: ReduceArguments, record: Record) -> Values:
    if reduction.map and reduction.map.is_chain_rule and not reduction.map.is_traced:
        raise NotImplementedError(
            "a @triton.jit map, reducer or epilogue has a first derivative only, but a second is "
            "needed: write a map or an epilogue in plain torch"
        )
    derivatives = [*_derivatives(reduction, record.dtypes)]
    _require_formulas(reduction, derivatives)
    return Values(reduction, record, derivatives)


def _derivatives(reduction: ReduceArguments, inputs: Dtypes) -> Iterator[ResultDerivative]:
    """With positions among the operation's results, where all saved ones come last."""
    definitions = reduction.definitions(inputs)
    next_shown, next_saved = 0, sum(len(each.statistic.result_dtypes) for each in definitions)
    for statistic, definition in zip(reduction.statistics, definitions, strict=True):
        shown = len(definition.statistic.result_dtypes)
        hidden = definition.result_count - shown
        places = [*range(next_shown, next_shown + shown), *range(next_saved, next_saved + hidden)]
        next_shown, next_saved = next_shown + shown, next_saved + hidden
        for i, derivative in enumerate(definition.derivatives):
            if derivative is not None:
                reads = tuple(places[r] if isinstance(r, int) else r for r in derivative.reads)
                yield ResultDerivative(
                    places[i],
                    derivative._replace(reads=reads),
                    definition.statistic.skips_nan or any(s.skips_nan for s in definition.saved),
                    statistic if isinstance(statistic, Reducer) else None,
                )


def _require_formulas(reduction: ReduceArguments, derivatives: Iterable[ResultDerivative]) -> None:
    if reduction.map is not None and reduction.map.is_jit and reduction.map.derivative is None:
        raise MissingDerivativeError(reduction.map.name, "pass derivative=")
    for each in derivatives:
        if each.reducer is not None and each.reducer.derivative is None:
            name = f"the reducer that combines by {each.reducer.combine.__name__}"
            raise MissingDerivativeError(name, "give the Reducer a derivative=")


def _has_users_function(reduction: ReduceArguments) -> bool:
    """Those run only in kernels."""
    return reduction.map is not None or any(isinstance(s, Reducer) for s in reduction.statistics)


def _suits_torch(values: Values) -> bool:
    is_complex = values.dtype.is_complex or values.record.dtypes[0].is_complex
    must_be_seen = is_complex or values.record.audience is Audience.AUTOGRAD
    return must_be_seen and not _has_users_function(values.reduction)
