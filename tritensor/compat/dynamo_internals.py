"""Reads the two kinds of value for which Dynamo's public interface does not serve.

To Dynamo a `@triton.jit` function is opaque: torch 2.11 lets traced code neither pass it to
`assume_constant_result` nor take its `id`. And Dynamo's guard on a float takes -0.0 for 0.0.
"""

from collections.abc import Callable
from typing import Any

from torch._dynamo import variables
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.variables.functions import TritonKernelVariable


def guarded_text(value: Any, spell: Callable[[Any], str]) -> str:
    """`spell(value)`, in traced code. The graph is used only while that gives the same text."""
    text = ""
    comptime(_set_text)
    return text


def _set_text(context: ComptimeContext) -> None:
    translator = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    local = translator.symbolic_locals
    variable, spell = local["value"].realize(), local["spell"].as_python_constant()
    if isinstance(variable, TritonKernelVariable):
        text = spell(variable.kernel)
    elif isinstance(variable, variables.SymNodeVariable):
        # A symbol has lost the sign, which the frame's own value still has.
        scope = {"G": translator.output.global_scope, "L": translator.output.local_scope}
        source = variable.source
        text = spell(source.get_value(scope, {}, {}) if source else variable.evaluate_expr())
    elif not isinstance(variable, variables.UserDefinedObjectVariable):
        text = spell(variable.as_python_constant())
    elif variable.source is None:
        kind = type(variable.value).__name__
        raise RuntimeError(f"make the {kind} outside the function that is compiled")
    else:
        text = spell(variable.value)

    def add_guard(builder: GuardBuilder, guard: Any) -> None:
        builder.get_guard_manager(guard).add_lambda_guard(
            lambda value: spell(value) == text, [f"{guard.name} is {text}"], None
        )

    if variable.source is not None:
        install_guard(variable.source.make_guard(add_guard))
    local["text"] = variables.ConstantVariable.create(text)
