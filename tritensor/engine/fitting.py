"""Makes a plan ready to launch, planning again smaller if it does not fit."""

import torch
import triton

from tritensor.core.device import Device
from tritensor.core.keys import config_fields, make_config
from tritensor.core.problem import Problem
from tritensor.engine.planning import Plan, make_plan
from tritensor.runtime import launcher

_MOST_SHRINKS = 4


def prepare(
    plan: Plan, gpu: Device, device: torch.device, shrinks: int = _MOST_SHRINKS
) -> launcher.Runner:
    problem, scratch_bytes = plan.problem, plan.scratch_bytes
    frugal: list[launcher.Runner | None] = []

    def with_less_scratch() -> launcher.Runner | None:
        if not frugal:
            frugal.append(_with_less_scratch(problem, scratch_bytes, gpu, device))
        return frugal[0]

    try:
        return launcher.prepare(plan.program, device, with_less_scratch)
    except triton.OutOfResources:
        if not shrinks:
            raise
    fields = config_fields(plan.config)
    fields["ELEMENTS_PER_THREAD"] = max(fields["ELEMENTS_PER_THREAD"] // 2, 1)
    gpu = gpu._replace(shared_memory=gpu.shared_memory * 2 // 3)
    return prepare(make_plan(problem, gpu, make_config(**fields)), gpu, device, shrinks - 1)


def _with_less_scratch(
    problem: Problem, scratch_bytes: int, gpu: Device, device: torch.device
) -> launcher.Runner | None:
    limited = gpu._replace(scratch_limit=scratch_bytes)
    while limited.scratch_limit:  # Padding is not counted, so one halving may change nothing.
        limited = limited._replace(scratch_limit=limited.scratch_limit // 2)
        other = make_plan(problem, limited)
        if other.scratch_bytes < scratch_bytes:
            return prepare(other, limited, device)
    return None
