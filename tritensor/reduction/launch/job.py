"""Tells a reduction kernel what to compute."""

from typing import Any

from tritensor.jit.results import Outputs
from tritensor.reduction.kernels.states import Job
from tritensor.reduction.problem.reduction import Computation
from tritensor.runtime.device import Device


def job_arguments(
    computation: Computation, outputs: Outputs, is_partial: bool, device: Device
) -> dict[str, Any]:
    job = Job(
        computation.states,
        computation.statistics,
        computation.sources,
        outputs,
        is_partial,
        device.overlaps_launches,
    )
    return {"parameters": computation.parameters, "JOB": job}
