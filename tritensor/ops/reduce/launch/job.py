"""Tells a reduction kernel what to compute."""

from typing import Any

from tritensor.core.device import Device
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.reducers.states import Job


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
