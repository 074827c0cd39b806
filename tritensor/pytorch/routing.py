"""The route of every public call: the short one for plain tensors, or else the long one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from tritensor.compat import torch_internals
from tritensor.compat.torch_internals import has_autocast, has_function_mode
from tritensor.core.graph import Graph
from tritensor.core.operation import Call, Dtypes
from tritensor.core.tensors import (
    Shape,
    concrete_shape,
    is_sharded,
)
from tritensor.engine import dispatch, serial
from tritensor.jit.pinning import pinned
from tritensor.pytorch import autocast, autograd, dlpack, invariance, library, warm
from tritensor.pytorch.context import PLAIN_TYPES, is_traced, is_watched, plain_specs
from tritensor.pytorch.invariance import setting
from tritensor.runtime.launcher import Runner

Kind = Callable[..., Call]


def call(
    kind: Kind, arguments: tuple[Any, ...], inputs: Sequence[Tensor], out: Any
) -> Sequence[Tensor]:
    """The results of `kind(*arguments)`, which a warm call does not take the time to build."""
    if is_dynamo_compiling():
        from tritensor.pytorch.dynamo import call_in_graph  # Importing Dynamo takes a second.

        return call_in_graph(kind, arguments, inputs, out, setting.is_on)
    if out is None and not setting.is_on and (run := warm.find((kind, arguments), inputs)):
        return run(inputs, None)
    return _cold_call(kind, arguments, inputs, out)


def _cold_call(
    kind: Kind, arguments: tuple[Any, ...], inputs: Sequence[Tensor], out: Any
) -> Sequence[Tensor]:
    has_mode = has_function_mode()
    if has_mode and all(type(tensor) in PLAIN_TYPES for tensor in inputs) and not is_traced(()):
        with torch_internals.without_function_modes():  # A default device would see each query.
            return call(kind, arguments, inputs, out)
    if is_invariant := setting.is_on:
        invariance.block.extend(invariance.batch_invariant())
    if out is not None or has_mode or is_watched():
        return _long_route(kind, arguments, inputs, out, is_invariant)
    if is_cast := has_autocast():
        arguments, inputs = autocast.cast(kind, arguments, [*map(dlpack.as_tensor, inputs)])
    if not (specs := plain_specs(inputs)):
        return _long_route(kind, arguments, inputs, out, is_invariant, casts=False)
    wanted = tuple([tensor.requires_grad for tensor in inputs]) if is_grad_enabled() else ()
    run = _short_route(kind, arguments, is_invariant, wanted, specs)
    if not (is_cast or is_invariant):
        warm.remember((kind, arguments), inputs, run)
    return run(inputs, None)


def constant(value: Any) -> Any:
    """A user's function, reducer or other object, as it is to stand among a call's arguments."""
    if value is not None and is_dynamo_compiling():
        from tritensor.pytorch.dynamo import spelled

        return spelled(value)
    return pinned(value)


@dispatch.holds_plans
def _short_route(
    kind: Kind,
    arguments: tuple[Any, ...],
    is_invariant: bool,
    wanted: tuple[bool, ...],
    specs: dispatch.Specs,
) -> Runner:
    """All steps of a call as one function of its inputs. `wanted` are those that need gradients."""
    shapes = tuple([concrete_shape(spec.shape) for spec in specs])
    graph = _graph(kind, arguments, shapes, tuple([spec.dtype for spec in specs]), is_invariant)
    if (operation := graph.only_operation) is not None:
        return autograd.prepare(operation, specs, wanted)
    if True in wanted:
        run = graph.bind(lambda step: functools.partial(autograd.apply_to_plain, step))
    else:
        run = dispatch.prepare_graph(graph, specs)
    return lambda inputs, out: run([*inputs])


def _long_route(
    kind: Kind,
    arguments: tuple[Any, ...],
    inputs: Sequence[Tensor],
    out: Any,
    is_invariant: bool,
    casts: bool = True,
) -> Sequence[Tensor]:
    inputs = [*map(dlpack.as_tensor, inputs)]
    if out is not None:
        out = [*map(dlpack.as_writable, out if isinstance(out, list | tuple) else [out])]
    elif casts and has_autocast():
        arguments, inputs = autocast.cast(kind, arguments, inputs)
    shapes = tuple([concrete_shape(tensor.shape) for tensor in inputs])
    graph = _graph(kind, arguments, shapes, tuple([t.dtype for t in inputs]), is_invariant)
    # Its backward pass moves each gradient to the result's placement, so that no input must move.
    return [
        result.redistribute(placements=result.placements)
        if type(result) is not Tensor and result.requires_grad and is_sharded(result)
        else result
        for result in _through_autograd(graph)([*inputs], out)
    ]


@functools.lru_cache(dispatch.CACHED_CALLS)
def _graph(kind: Kind, arguments: tuple[Any, ...], *inputs_and_setting: Any) -> Graph:
    return kind(*arguments).graph(*inputs_and_setting)


@functools.lru_cache(dispatch.CACHED_CALLS)
def _through_autograd(graph: Graph) -> Callable[..., Sequence[Any]]:
    return graph.bind(lambda step: functools.partial(autograd.apply, step))


class _Serialised(NamedTuple):
    """A call of one operation, in which all settings are settled already."""

    text: str

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        return Graph.of(serial.loads(self.text), len(shapes))


def _run_operator(inputs: list[Tensor], text: str) -> Sequence[Tensor]:
    return call(_Serialised, (text,), inputs, None)


def _run_in_front(through_dispatcher: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A compiled graph calls the operator on plain tensors, which need no dispatcher."""
    if len(args) == 2:
        inputs, text = args
        if run := warm.find((_Serialised, (text,)), inputs):
            return [*run(inputs, None)]
        if not (has_function_mode() or is_watched() or is_traced(())) and plain_specs(inputs):
            return [*_run_operator(inputs, text)]
    return through_dispatcher(*args, **kwargs)


def _call_operator(inputs: list[Tensor], text: str) -> Sequence[Tensor]:
    kind, arguments, is_invariant, casts = serial.loads(text)
    return _long_route(kind, arguments, inputs, None, is_invariant, casts)


library.LIBRARY.impl("run", _run_operator, "Autograd")
torch_internals.put_in_front(torch.ops.tritensor.run.default, _run_in_front)
# Under torch.func, the call must come apart before any transform takes it for one operator.
for _key in ("CompositeImplicitAutograd", "FuncTorchDynamicLayerFrontMode"):
    library.LIBRARY.impl("call", _call_operator, _key)
