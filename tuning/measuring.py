"""Measures cases in several processes, which compile side by side and then time one at a time."""

import sys
from collections.abc import Sequence
from typing import Any

import peers
import torch
from floors import floor
from torch import Tensor

from tritensor.autotuning import cases, timing
from tritensor.autotuning.cases import Case

Entry = tuple[Case, Sequence[str]]
"""A case, and the libraries to run it in."""

Row = dict[str, Any]
"""One case's figures, as they stand in the JSON file."""

_ROUNDS, _GRAPH_MICROSECONDS = 7, 1000


def measure_share(share: Sequence[Entry], barrier: Any, gpu: Any) -> list[Row]:
    """Every process passes `barrier` once it has compiled; `gpu` is the lock for timing."""
    try:
        entrants = [_warm_up(case, libraries) for case, libraries in share]
    finally:
        barrier.wait()
    with gpu:
        rows = [_measure(case, own) for (case, _), own in zip(share, entrants, strict=True)]
        torch.cuda.empty_cache()
    return rows


def _warm_up(case: Case, libraries: Sequence[str]) -> dict[str, peers.Entrant]:
    inputs = case.inputs(torch.device("cuda"))
    entrants = {}
    for name in libraries:
        try:
            if entrant := peers.LIBRARIES[name](case):
                _results(entrant, inputs)
                entrant.release()
                entrants[name] = entrant
        except Exception as error:
            if name == "tritensor":
                raise
            print(f"{name} cannot run {case.name}: {str(error)[:100]}", file=sys.stderr)
    del inputs
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return entrants


def _results(entrant: peers.Entrant, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if entrant.adopt is None or entrant.wait is None:
        return cases.as_tuple(entrant.function(*inputs))
    torch.cuda.synchronize()
    result = entrant.function(*map(entrant.adopt, inputs))
    entrant.wait(result)
    return (torch.from_dlpack(result),)


def _measure(case: Case, entrants: dict[str, peers.Entrant]) -> Row:
    device = torch.device("cuda")
    torch.manual_seed(0)
    first = case.inputs(device)
    input_sets = [first, *(case.inputs(device) for _ in range(timing.set_count(first) - 1))]
    expected = case.expect(*first)
    figures: dict[str, Any] = {name: _check(own, first, expected) for name, own in entrants.items()}
    least = floor(case, [*first, *_results(entrants["tritensor"], first)])
    del expected

    graphed = {name: own.function for name, own in entrants.items() if own.adopt is None}
    times = timing.device_times([*graphed.values()], input_sets, _ROUNDS, _GRAPH_MICROSECONDS)
    for name, time in zip(graphed, times, strict=True):
        figures[name]["microseconds"] = round(time, 2)
    for name, own in entrants.items():
        if own.adopt is not None:
            adopted = [list(map(own.adopt, inputs)) for inputs in input_sets]
            figures[name]["microseconds"] = round(peers.loop_time(own, adopted), 2)
            own.release()
    dtype = str(case.dtype).removeprefix("torch.")
    return {
        "name": case.name,
        "family": case.family,
        "dtype": dtype,
        "floor": round(least, 2),
        "libraries": figures,
    }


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
