"""Measures a case's kernels by the GPU's time, and checks their results."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import peers
import torch
import wall
from floors import floor
from fused_products import AnyCase
from jobs import Job, Row
from torch import Tensor

from tritensor.tools import cases, timing

_ROUNDS, _GRAPH_MICROSECONDS = 7, 1000


def job(case: AnyCase, libraries: Sequence[str]) -> Job:
    return Job(case.family, case.name, functools.partial(_warm_up, case, libraries))


def _warm_up(case: AnyCase, libraries: Sequence[str]) -> Callable[[], Row]:
    inputs = case.inputs(torch.device("cuda"))
    entrants = {}
    for name in libraries:
        try:
            if entrant := peers.LIBRARIES[name](case):
                _results(entrant, inputs)
                entrant.release()
                entrants[name] = entrant
        except Exception as error:
            if name in peers.OURS:
                raise
            print(f"{name} cannot run {case.name}: {str(error)[:100]}", file=sys.stderr)
    return functools.partial(_measure, case, entrants)


def _results(entrant: peers.Entrant, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if entrant.adopt is None or entrant.wait is None:
        return cases.as_tuple(entrant.function(*inputs))
    torch.cuda.synchronize()
    result = entrant.function(*map(entrant.adopt, inputs))
    entrant.wait(result)
    return (torch.from_dlpack(result),)


def _measure(case: AnyCase, entrants: dict[str, peers.Entrant]) -> Row:
    device = torch.device("cuda")
    torch.manual_seed(0)
    input_sets = timing.rotation(lambda: case.inputs(device))
    first = input_sets[0]
    expected = case.expect(*first)
    figures: dict[str, Any] = {
        name: _check(entrant, first, expected) for name, entrant in entrants.items()
    }
    least = floor(case, [*first, *_results(entrants["tritensor"], first)])
    del expected

    graphed = {
        name: entrant.function for name, entrant in entrants.items() if entrant.adopt is None
    }
    times = timing.device_times([*graphed.values()], input_sets, _ROUNDS, _GRAPH_MICROSECONDS)
    for name, time in zip(graphed, times, strict=True):
        figures[name]["microseconds"] = round(time, 2)
    for name, entrant in entrants.items():
        if entrant.adopt is not None and entrant.wait is not None:
            adopted = [list(map(entrant.adopt, inputs)) for inputs in input_sets]
            (time,) = wall.times([entrant.function], adopted, entrant.wait)
            figures[name]["microseconds"] = round(time, 2)
            entrant.release()
    dtype = str(case.dtype).removeprefix("torch.")
    return {"dtype": dtype, "floor": round(least, 2), "libraries": figures}


def _check(
    entrant: peers.Entrant, inputs: Sequence[Tensor], expected: Sequence[cases.Expectation]
) -> Row:
    torch.cuda.reset_peak_memory_stats()
    results = _results(entrant, inputs)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    error = max(one.error(result) for one, result in zip(expected, results, strict=True))
    return {
        "right": cases.admits(expected, results),
        "error": float(f"{error:.2g}"),
        "scratch_bytes": scratch if entrant.adopt is None else None,
    }
