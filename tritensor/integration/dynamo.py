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
    """What a variable holds. The graph is guarded on it."""
    variable = variable.realize()
    if isinstance(variable, variables.TupleVariable):
        return tuple(map(_value, variable.items))
    if isinstance(variable, variables.SymNodeVariable):
        return variable.evaluate_expr()
    if isinstance(variable, TritonKernelVariable):
        return variable.kernel
    if isinstance(variable, variables.UserDefinedObjectVariable):
        if variable.source is None:
            raise RuntimeError("make the Reducer outside the function that is compiled")
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
        return variable.value
    return variable.as_python_constant()


@torch.compiler.allow_in_graph
def tritensor_call(name: str, inputs: list[Tensor], out: Any) -> Sequence[Tensor]:
    kind, arguments, is_invariant = library.named(name)
    return routing.long_route(kind, arguments, inputs, out, is_invariant)
