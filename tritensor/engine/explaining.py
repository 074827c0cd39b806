"""Shows how a call would run, without running it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.core import device as devices
from tritensor.core.problem import Problem
from tritensor.core.tensors import one_device
from tritensor.engine import dispatch
from tritensor.engine.planning import Plan, make_plan


def problems_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Problem]:
    """The problems that a call would solve, in order. Meta tensors will do."""
    return [problem for problem, _ in _trace(function, args, kwargs)]


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Plan:
    """The plan of `function(*args, **kwargs)`, a call of tritensor. Nothing is launched.

    Returns:
        A plan to print. Its attributes are `path` (the main kernel), `config` and `source` (the
        launch configuration and where it came from), `scratch_bytes`, and `earlier` (the plans
        of the steps before the last, in an einsum of several operands).

    Example:
        >>> tt.explain(tt.sum, torch.ones(4096, 64, device="cuda"), 0).path
        'outer'
    """
    calls = _trace(function, args, kwargs)
    if not calls:
        raise TypeError(f"{function!r} did not call tritensor, so there is nothing to explain")
    gpu = devices.describe(calls[0][1])
    *earlier, last = (make_plan(problem, gpu) for problem, _ in calls)
    return dataclasses.replace(last, earlier=tuple(earlier))


def _trace(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[Problem, torch.device]]:
    calls = []

    def record(problem: Problem, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        real = [tensor for tensor in inputs if not tensor.is_meta] or inputs
        calls.append((problem, one_device(tensor.device for tensor in real)))
        return [
            torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device="meta")
            for spec in problem.results
        ]

    with dispatch.intercepting(record), torch.no_grad():
        function(*args, **kwargs)
    return calls
