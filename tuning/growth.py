"""Measures how time and scratch memory grow when a workload is made ten times as large."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
import workloads
from jobs import Job, Row

from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import Plan, make_plan
from tritensor.runtime import compiler
from tritensor.tools import timing
from tritensor.tools.cases import ContractionCase, ReductionCase
from tritensor.tools.slice_cases import Case
from tritensor.tools.sweep import require_gpu

FACTOR = 10


def all_jobs() -> Iterator[Job]:
    applied = [case for case in workloads.contractions() if not case.family.startswith("tccg")]
    for case in (*workloads.reductions(), *applied):
        yield Job("growth", case.name, partial(_warm_up, case))


def _grown(case: Case) -> Case:
    """With its longest axis longer, which multiplies the work by no less than the memory."""
    if isinstance(case, ReductionCase):
        shape = list(case.shape)
        shape[shape.index(max(shape))] *= FACTOR
        return replace(case, shape=tuple(shape))
    assert isinstance(case, ContractionCase)
    sizes = dict(case.sizes)
    sizes[max(sizes, key=sizes.__getitem__)] *= FACTOR
    return replace(case, sizes=tuple(sizes.items()))


def _plans(case: Case) -> list[Plan]:
    problems = problems_of(case.call, *case.inputs(torch.device("meta")))
    return [make_plan(problem, require_gpu()) for problem in problems]


def _warm_up(case: Case) -> Callable[[], Row]:
    """Without tensors, since those of all the processes would not fit together."""
    for plan in _plans(case) + _plans(_grown(case)):
        for launch in plan.program.launches:
            compiler.precompile(launch, require_gpu())
    return lambda: {"libraries": {"tritensor": _measure(case), "grown": _measure(_grown(case))}}


def _measure(case: Case) -> Row:
    device = torch.device("cuda")
    input_sets = timing.rotation(lambda: case.inputs(device))
    case.call(*input_sets[0])
    (time,) = timing.device_times([case.call], input_sets, 3, 300)
    scratch = max(plan.scratch_bytes for plan in _plans(case))
    return {"microseconds": round(time, 2), "scratch_bytes": scratch}
