"""The libraries that the benchmark runs, each behind the same small interface."""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from fused_products import AnyCase
from torch import Tensor

import tritensor
from tritensor.core.device import describe
from tritensor.core.problem import Problem
from tritensor.engine.dispatch import intercepting
from tritensor.engine.planning import make_plan
from tritensor.runtime import launcher
from tritensor.tools.cases import ContractionCase, ReductionCase

VARIANTS = ("heuristic", "batch_invariant")
OURS = ("tritensor", *VARIANTS)


class Entrant(NamedTuple):
    function: Callable[..., Any]
    adopt: Callable[[Tensor], Any] | None = None
    """Makes one of the library's own arrays. Such a library is timed in a loop, not a graph."""
    wait: Callable[[Any], Any] | None = None
    release: Callable[[], None] = lambda: None
    """Hands cached memory back, for the other processes."""


def _heuristic(case: AnyCase) -> Entrant:
    """tritensor as it runs with no tuning table, beside the tuned one in the same process."""

    @functools.cache
    def prepare(problem: Problem, device: torch.device) -> launcher.Runner:
        gpu = describe(device)
        plan = make_plan(problem, gpu, problem.heuristic(gpu))
        return launcher.prepare(plan.program, device)

    def run(problem: Problem, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return prepare(problem, inputs[0].device)(inputs, None)

    return Entrant(intercepting(run)(case.call))


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    import torch._dynamo
    import torch._inductor.config

    # Cases share their code objects, and run in processes that already fill the cores.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
    torch._inductor.config.compile_threads = 1
    return torch.compile(function, dynamic=False)


def _array_function(case: AnyCase, numpy: Any, logsumexp: Any, **einsum: Any) -> Any:
    """The case in a NumPy-like library, or None if it is not one plain call there."""
    if isinstance(case, ContractionCase):
        return lambda *operands: numpy.einsum(case.equation, *operands, **einsum)
    if type(case) is not ReductionCase or "+" in case.op:
        return None
    axis = case.dim[0] if case.dim and len(case.dim) == 1 else case.dim
    special = {
        "norm": lambda x, axis: numpy.sqrt(numpy.sum(x * x, axis=axis)),
        "var": lambda x, axis: numpy.var(x, axis=axis, ddof=1),
        "logsumexp": logsumexp,
    }
    function = special.get(case.op) or getattr(numpy, case.op)
    return lambda x: function(x, axis=axis)


def _jax(case: AnyCase) -> Entrant | None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    if not isinstance(case, ReductionCase | ContractionCase):
        return None
    # JAX has no strided arrays, and its float32 products default to TF32.
    layouts = case.layouts if isinstance(case, ContractionCase) else (case.layout,)
    function = _array_function(case, jax.numpy, jax.scipy.special.logsumexp, precision="highest")
    if function is None or set(layouts) - {"contiguous"}:
        return None
    return Entrant(jax.jit(function), jax.numpy.from_dlpack, jax.block_until_ready)


def _cupy(case: AnyCase) -> Entrant | None:
    import cupy
    from cupyx.scipy.special import logsumexp

    function = _array_function(case, cupy, logsumexp, optimize=True)
    if function is None or case.dtype == torch.bfloat16:
        return None
    return Entrant(
        function,
        cupy.from_dlpack,
        lambda _: cupy.cuda.Device().synchronize(),
        cupy.get_default_memory_pool().free_all_blocks,
    )


LIBRARIES: dict[str, Callable[[AnyCase], Entrant | None]] = {
    "tritensor": lambda case: Entrant(case.call),
    "heuristic": _heuristic,
    "batch_invariant": lambda case: Entrant(tritensor.batch_invariant()(case.call)),
    "torch": lambda case: Entrant(case.call_torch),
    "torch.compile": lambda case: Entrant(compiled(case.call_torch)),
    "jax": _jax,
    "cupy": _cupy,
}


def installed() -> list[str]:
    return [
        name
        for name in LIBRARIES
        if name in OURS or importlib.util.find_spec(name.partition(".")[0])
    ]
