"""Measures other people's programs by the clock, inside `accelerate()` and outside it."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import peers
import torch
import wall
from jobs import Job, Row
from torch import Tensor

import tritensor as tt

FLOAT32 = "gpt2", "vit", "xlnet", "esmfold", "mamba2", "gatv2", "tensor_product", "metrics"
HALF = "llama", "convnextv2"
HOST_BOUND = "xlnet_autocast", "generate"

_PACKAGES = "transformers", "timm", "torch_geometric", "e3nn", "torchmetrics"
_COMPILED = "gpt2", "vit", "xlnet", "esmfold", "gatv2", "llama"
_FLOAT32_BOUND, _HALF_BOUND = 1e-4, 5e-2  # Of the distance from torch's result, relative to it.

_VARYING_SIZES = """
import contextlib, random, time, programs, torch, tritensor as tt
model, draw = programs.xlnet_model(), random.Random(0).randint
batches = [torch.randint(5, 99, (draw(1, 16), draw(16, 512)), device="cuda") for _ in range(40)]
start = time.perf_counter()
with torch.no_grad(), {}:
    for tokens in batches:
        model(tokens, use_mems=False).last_hidden_state[0, 0, 0].item()
print(time.perf_counter() - start)
"""
_BLOCKS = {
    # Each with the compile cache that it uses.
    "torch": ("contextlib.nullcontext()", "first"),
    "tritensor": ("tt.accelerate()", "first"),
    "second process": ("tt.accelerate()", "first"),
    "wait=False": ("tt.accelerate(wait=False)", "other"),
}


def all_jobs(compiles: bool) -> Iterator[Job]:
    if all(map(importlib.util.find_spec, _PACKAGES)):
        for name in (*FLOAT32, *HALF, *HOST_BOUND):
            yield Job("program", name, partial(_warm_up, name, compiles and name in _COMPILED))
        yield Job("varying_sizes", "xlnet", partial(partial, _varying_sizes))


def _warm_up(name: str, compiles: bool) -> Callable[[], Row]:
    import programs  # Importing transformers takes many seconds.

    torch.manual_seed(0)
    with torch.device("cuda"):
        parameters, run = getattr(programs, name)()
    steps = {"torch": partial(_step, parameters, run)}
    if compiles:
        steps["torch.compile"] = partial(_step, parameters, peers.compiled(run))
    entrants: dict[str, Callable[[], Any]] = {}
    for (library, step), ours in zip(steps.items(), ("tritensor", "both"), strict=False):
        entrants |= {ours: wall.Inside(tt.accelerate(), step), library: step}
    for entrant in entrants.values():
        entrant()
    return partial(_measure, entrants, _FLOAT32_BOUND if name in FLOAT32 else _HALF_BOUND)


def _step(parameters: Sequence[Tensor], run: Callable[[], Tensor]) -> list[Tensor]:
    result = run()
    gradients = torch.autograd.grad(result, parameters, allow_unused=True) if parameters else ()
    return [result.detach(), *(gradient for gradient in gradients if gradient is not None)]


def _measure(entrants: dict[str, Callable[[], Any]], bound: float) -> Row:
    expected = entrants["torch"]()
    figures = {library: _check(entrant, expected) for library, entrant in entrants.items()}
    del expected
    for row, time in zip(figures.values(), wall.times([*entrants.values()], [[]]), strict=True):
        row["microseconds"] = round(time)
    figures["tritensor"]["right"] = figures["tritensor"]["error"] <= bound
    return {"libraries": figures}


def _check(step: Callable[[], Sequence[Tensor]], expected: Sequence[Tensor]) -> Row:
    """The error is the worst element's, relative to the largest result or the largest gradient."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = step()
    peak = torch.cuda.max_memory_allocated() - before
    differences = [(a - b).abs().max().item() for a, b in zip(found, expected, strict=True)]
    sizes = [tensor.abs().max().item() for tensor in expected]
    errors = differences[0] / sizes[0], max(differences[1:], default=0) / max(sizes[1:], default=1)
    return {"error": float(f"{max(errors):.2g}"), "peak_bytes": peak}


def _varying_sizes() -> Row:
    def microseconds(block: str, cache: str) -> Row:
        command = [sys.executable, "-c", _VARYING_SIZES.format(block)]
        environment = os.environ | {"TRITON_CACHE_DIR": f"{caches}/{cache}"}
        seconds = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
        return {"microseconds": round(float(seconds) * 1e6)}

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        return {"libraries": {name: microseconds(*how) for name, how in _BLOCKS.items()}}
