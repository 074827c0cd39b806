"""Tries a call on tensors without data, to find how tritensor would give torch's result."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.api.accelerating.descriptions import Description, leaves
from tritensor.api.accelerating.substitutes import SUBSTITUTES, Substitute
from tritensor.core.problem import Problem
from tritensor.engine import explaining


class Trial(NamedTuple):
    function: Callable[..., Any]
    """Takes the operator's arguments."""
    problems: list[Problem]


def run(call: Description) -> Trial:
    """Raises for a call that tritensor does not serve, and for one that torch would refuse."""
    substitute, (args, kwargs) = SUBSTITUTES[call.overload], call.on_meta()
    for dtype in (*(spec.dtype for spec, _ in call.operands), kwargs.get("dtype")):
        if dtype is not None and dtype not in substitute.dtypes:
            raise TypeError(f"torch may not serve {dtype}")
    function = (
        _imitation(substitute, args, kwargs) if substitute.is_composite else substitute.function
    )
    return Trial(function, explaining.problems_of(function, *args, **kwargs))


def _imitation(
    substitute: Substitute, args: list[Any], kwargs: dict[str, Any]
) -> Callable[..., Any]:
    """Of a composite, whose result's strides and whose saved tensors follow from torch's steps."""
    operands = [leaf for leaf in leaves(args) if isinstance(leaf, Tensor)]
    if len({operand.dtype for operand in operands}) > 1:
        raise TypeError("torch mixes dtypes in some of its steps only")
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.append(tensor.untyped_storage()), lambda tensor: tensor
    ):
        result = getattr(torch.ops.aten, substitute.overload).default(*args, **kwargs)
    layout = sorted(range(result.dim()), key=lambda axis: (result.stride(axis), result.size(axis)))
    function = functools.partial(substitute.function, tuple(layout))
    # Where torch saves a copy, a program may overwrite the operand before the backward pass.
    copied = [
        operand.untyped_storage() not in saved
        and any(other.requires_grad for other in operands if other is not operand)
        for operand in operands
    ]
    return functools.partial(_on_copies, function, copied) if True in copied else function


def _on_copies(function: Callable[..., Any], copied: list[bool], *args: Any, **kwargs: Any) -> Any:
    def with_copies(argument: Any) -> Any:
        if isinstance(argument, list):
            return [*map(with_copies, argument)]
        return argument.clone() if isinstance(argument, Tensor) and next(turns) else argument

    turns = iter(copied)
    return function(*map(with_copies, args), **kwargs)
