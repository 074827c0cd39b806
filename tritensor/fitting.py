"""Makes a problem ready to launch, planning it again smaller if its plan does not fit."""

import functools
from dataclasses import replace

import torch
import triton

from tritensor.autotuning.keys import config_fields, make_config
from tritensor.planning import Plan, Problem, make_plan
from tritensor.runtime import launcher
from tritensor.runtime.device import Device

_MOST_SHRINKS = 4


def prepare(problem: Problem, gpu: Device, device: torch.device) -> launcher.Runner:
    return _prepare(make_plan(problem, gpu), gpu, device, _MOST_SHRINKS)


def _prepare(plan: Plan, gpu: Device, device: torch.device, shrinks: int) -> launcher.Runner:
    @functools.cache
    def with_less_scratch() -> launcher.Runner | None:
        limited = replace(gpu, scratch_limit=plan.scratch_bytes)
        while limited.scratch_limit:  # Padding is not counted, so one halving may change nothing.
            limited = replace(limited, scratch_limit=limited.scratch_limit // 2)
            other = make_plan(plan.problem, limited)
            if other.scratch_bytes < plan.scratch_bytes:
                return _prepare(other, limited, device, _MOST_SHRINKS)
        return None

    try:
        return launcher.prepare(plan.program, device, with_less_scratch)
    except triton.OutOfResources:
        if not shrinks:
            raise
    fields = config_fields(plan.config)
    fields["ELEMENTS_PER_THREAD"] = max(fields["ELEMENTS_PER_THREAD"] // 2, 1)
    gpu = replace(gpu, shared_memory=gpu.shared_memory * 2 // 3)
    return _prepare(make_plan(plan.problem, gpu, make_config(**fields)), gpu, device, shrinks - 1)
