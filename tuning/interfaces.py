"""Measures tritensor by the clock, through each interface that users call."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import functions
import peers
import torch
import wall
import workloads
from jobs import Job, Row
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import tritensor as tt
from tritensor.tools import timing
from tritensor.tools.cases import ReductionCase, as_tuple
from tritensor.tools.slice_cases import Case

INTERFACES = ("eager", "backward", "compiled", "accelerate")

_GPU = torch.device("cuda")
# In float64 torch is the reference, and an iteration may amplify its roundings and ours.
_LEAST_BOUNDS = {
    torch.float16: 2e-3,
    torch.bfloat16: 2e-2,
    torch.float32: 2e-6,
    torch.float64: 1e-11,
}
_SMALL_CALLS = {
    "sum": "lib.sum(x, 1)",
    "einsum": "lib.einsum('ij,kj->ik', x, x)",
    "logsumexp": "lib.logsumexp(x, 1)",
}
_FIRST_CALL = """
import time, torch, tritensor as lib
x = torch.randn(48, 200, device="cuda")
start = time.perf_counter()
{}.cpu()
print(time.perf_counter() - start)
"""


_NEW_SHAPES: dict[str, tuple[Callable[..., Any], Callable[[int], list[tuple[int, ...]]]]] = {
    "sum": (lambda lib, x: lib.sum(x, 1), lambda n: [(48, n)]),
    "einsum": (lambda lib, *x: lib.einsum("ij,kj->ik", *x), lambda n: [(n, 200), (48, 200)]),
}
_GRADIENT_FUNCTIONS = ("max", "amax", "var", "logsumexp", "prod")
_GRADIENT_CASES = (  # Of about 400 MB.
    ((4000, 50257), 1, torch.bfloat16),
    ((49000, 4096), 0, torch.bfloat16),
    ((1100, 301, 301), 1, torch.float32),
    ((9_000_000, 11), 1, torch.float32),
)


class Contest(NamedTuple):
    inputs: Callable[[], Sequence[Tensor]]
    entrants: dict[str, Callable[..., Any]]
    """By library. torch's, on inputs in float64, is the reference."""
    rounds: int = 5
    also_in_a_graph: bool = False
    """Whether to take the GPU's own time too."""


def all_jobs() -> Iterator[Job]:
    def job(family: str, name: str, contest: Callable[..., Contest], *arguments: Any) -> Job:
        return Job(family, name, partial(_warm_up, partial(contest, *arguments)))

    for name in _SMALL_CALLS:
        yield job("small_call", name, _small_call, name)
        yield Job("first_call", name, partial(partial, _first_call, name))
    for name in _NEW_SHAPES:
        yield Job("new_shape", name, partial(_warm_up_new_shapes, name))
    for name, (shape, dim, dtype) in itertools.product(_GRADIENT_FUNCTIONS, _GRADIENT_CASES):
        yield job("gradient", f"{name}, {shape}, {dim}", _gradient, name, shape, dim, dtype)
    for case in (*workloads.reductions(), *workloads.contractions()):
        if isinstance(case, ReductionCase) and case.op in ("logsumexp", "var"):
            yield job(f"training_{case.op}", case.name, _training, case)
        elif case.family == "model":
            yield job("training_model", case.name, _training, case)
    for interface in INTERFACES:
        for name in functions.NAMES:
            if interface != "backward" or functions.has_derivative(name):
                for size in functions.SIZES:
                    yield job(interface, f"{name}, {size}", _function, interface, name, size)


def _small_call(name: str) -> Contest:
    libraries = {"tritensor": tt, "torch": torch}
    calls = {k: eval(f"lambda x: {_SMALL_CALLS[name]}", {"lib": v}) for k, v in libraries.items()}
    return Contest(lambda: [torch.randn(48, 200, device=_GPU)], calls, rounds=41)


def _first_call(name: str) -> Row:
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-c", _FIRST_CALL.format(_SMALL_CALLS[name])]
        seconds = subprocess.check_output(command, env=os.environ | {"TRITON_CACHE_DIR": empty})
    return {"libraries": {"tritensor": {"microseconds": round(float(seconds) * 1e6)}}}


def _warm_up_new_shapes(name: str) -> Callable[[], Row]:
    """The later lengths lie between the earlier ones, whose kernels they share."""
    _time_new_shapes(name, range(1000, 1400, 8))
    return partial(_time_new_shapes, name, range(1004, 1400, 8))


def _time_new_shapes(name: str, lengths: Sequence[int]) -> Row:
    call, shapes = _NEW_SHAPES[name]
    input_sets = [[torch.randn(shape, device=_GPU) for shape in shapes(n)] for n in lengths]
    return {
        "libraries": {
            library.__name__: {
                "microseconds": round(wall.first_time(partial(call, library), input_sets), 2)
            }
            for library in (tt, torch)
        }
    }


def _gradient(name: str, shape: tuple[int, ...], dim: int, dtype: torch.dtype) -> Contest:
    case = ReductionCase(name, "", name, shape, (dim,), dtype)
    ours, torchs = (partial(getattr(library, name), dim=dim) for library in (tt, torch))
    entrants = {"tritensor": _backward_alone(ours), "torch": _backward_alone(torchs)}
    return Contest(partial(case.inputs, _GPU), entrants, rounds=3)


def _backward_alone(function: Callable[[Tensor], Any]) -> Callable[[Tensor], Sequence[Tensor]]:
    """The forward pass runs once for each input, and its graph lives as long as that."""
    graphs = WeakIdKeyDictionary()

    def backward(x: Tensor) -> Sequence[Tensor]:
        if x not in graphs:
            result = as_tuple(function(leaf := x.detach().requires_grad_()))[0]
            graphs[x] = result, leaf, torch.ones_like(result)
        result, leaf, gradient = graphs[x]
        return torch.autograd.grad(result, leaf, gradient, retain_graph=True)

    return backward


def _training(case: Case) -> Contest:
    entrants = {"tritensor": _with_backward(case.call), "torch": _with_backward(case.call_torch)}
    return Contest(partial(case.inputs, _GPU), entrants, also_in_a_graph=True)


def _function(interface: str, name: str, size: str) -> Contest:
    case, ours, torchs = functions.pair(name, size)
    if interface == "backward":
        ours, torchs = _with_backward(ours), _with_backward(torchs)
    elif interface == "compiled":
        ours, torchs = peers.compiled(ours), peers.compiled(torchs)
    elif interface == "accelerate":
        ours = wall.Inside(tt.accelerate(), torchs)
    return Contest(partial(case.inputs, _GPU), {"tritensor": ours, "torch": torchs})


def _with_backward(function: Callable[..., Any]) -> Callable[..., Sequence[Tensor]]:
    """Each result serves as its own gradient, as under a squared loss."""

    def step(*inputs: Tensor) -> Sequence[Tensor]:
        leaves = [tensor.detach().requires_grad_(tensor.dtype != torch.int64) for tensor in inputs]
        results = [tensor for tensor in as_tuple(function(*leaves)) if tensor.requires_grad]
        return torch.autograd.grad(
            results, [leaf for leaf in leaves if leaf.requires_grad], results
        )

    return step


def _warm_up(make: Callable[[], Contest]) -> Callable[[], Row]:
    contest = make()
    inputs = contest.inputs()
    for function in contest.entrants.values():
        function(*inputs)
    return partial(_measure, contest)


def _measure(contest: Contest) -> Row:
    # A training step wakes autograd's thread once, where these loops would for every call.
    torch.autograd.set_multithreading_enabled(False)
    torch.manual_seed(0)
    inputs, entrants = contest.inputs(), contest.entrants
    with torch.compiler.set_stance("force_eager"):
        expected = as_tuple(entrants["torch"](*map(_widened, inputs)))
    figures = {name: _check(function, inputs, expected) for name, function in entrants.items()}
    del expected
    times = wall.times([*entrants.values()], [inputs], rounds=contest.rounds)
    for row, time in zip(figures.values(), times, strict=True):
        row["microseconds"] = round(time, 2)
    if contest.also_in_a_graph:
        times = timing.device_times([*entrants.values()], timing.rotation(contest.inputs), 5, 1000)
        for row, time in zip(figures.values(), times, strict=True):
            row["gpu_microseconds"] = round(time, 2)
    # Many steps may have rounded by now, so torch's own error is the measure.
    dtype = inputs[0].dtype
    bound = max(2 * figures["torch"]["error"], _LEAST_BOUNDS[dtype.to_real()])
    figures["tritensor"]["right"] = figures["tritensor"]["error"] <= bound
    return {"dtype": str(dtype).removeprefix("torch."), "libraries": figures}


def _widened(tensor: Tensor) -> Tensor:
    return (
        tensor.to(torch.promote_types(tensor.dtype, torch.float64))
        if tensor.dtype != torch.int64
        else tensor
    )


def _check(
    function: Callable[..., Any], inputs: Sequence[Tensor], expected: Sequence[Tensor]
) -> Row:
    """The error is the worst element's, relative to the largest of its tensor."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = as_tuple(function(*inputs))
    peak = torch.cuda.max_memory_allocated() - before
    errors = [
        (_widened(result) - _widened(reference)).abs().max()
        / (_widened(reference).abs().max().double() + 1e-300)
        for result, reference in zip(results, expected, strict=True)
    ]
    return {"error": float(f"{torch.stack(errors).max().item():.2g}"), "peak_bytes": peak}
