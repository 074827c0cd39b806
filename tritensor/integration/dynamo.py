"""Puts a call into a `torch.compile` graph as one node, for the later stages to trace through.

A node's arguments cannot hold a `@triton.jit` function or a reducer, and Dynamo has no public way
to read one at compile time, so `_name_arguments` reads its variables.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import variables
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables.functions import TritonKernelVariable

from tritensor.integration import library, routing
from tritensor.pinning import pinned
from tritensor.scalars import ExactFloat


def call(
    kind: Callable[..., Any],
    arguments: tuple[Any, ...],
    inputs: Sequence[Tensor],
    out: Any,
    is_invariant: bool,
) -> Sequence[Tensor]:
    name: Any = kind, arguments, is_invariant
    comptime(_name_arguments)
    return tritensor_call(name, list(inputs), out)


def _name_arguments(context: ComptimeContext) -> None:
    local = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().symbolic_locals
    local["name"] = variables.ConstantVariable.create(library.name_of(_value(local["name"])))


def _value(variable: Any) -> Any:
    """What a variable holds, pinned. The graph is guarded on it."""
    variable = variable.realize()
    if isinstance(variable, variables.TupleVariable):
        return tuple(map(_value, variable.items))
    if isinstance(variable, variables.SymNodeVariable):
        value: Any = variable.evaluate_expr()
    elif isinstance(variable, TritonKernelVariable):
        value = variable.kernel
    elif isinstance(variable, variables.UserDefinedObjectVariable):
        if variable.source is None:
            kind = type(variable.value).__name__
            raise RuntimeError(f"make the {kind} outside the function that is compiled")
        value = variable.value
    else:
        value = variable.as_python_constant()
        if not isinstance(value, float):
            return value
    value = _identified(value)
    if variable.source is not None and not isinstance(value, int):
        _guard(variable.source, value)
    return value


def _identified(value: Any) -> Any:
    return ExactFloat(value) if isinstance(value, float) else pinned(value)


def _guard(source: Any, expected: Any) -> None:
    """Dynamo's own guards see neither a function's constants nor the sign of zero."""

    def add(builder: GuardBuilder, guard: Any) -> None:
        builder.get_guard_manager(guard).add_lambda_guard(
            lambda value: _identified(value) == expected, [f"{guard.name} is {expected}"], None
        )

    install_guard(source.make_guard(add))


@torch.compiler.allow_in_graph
def tritensor_call(name: str, inputs: list[Tensor], out: Any) -> Sequence[Tensor]:
    kind, arguments, is_invariant = library.named(name)
    return routing.long_route(kind, arguments, inputs, out, is_invariant)
