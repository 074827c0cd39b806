"""Tells a reduction kernel what to compute."""

from collections.abc import Sequence
from typing import Any

from tritensor.core.device import Device
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels.loading import Inputs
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


def inputs_argument(
    specs: Sequence[TensorSpec], computation: Computation, device: Device
) -> Inputs:
    casts = computation.casts + (None,) * (len(specs) - len(computation.casts))
    return Inputs(
        tuple(Element.of(spec, device) for spec in specs),
        computation.masked,
        tuple(None if dtype is None else Element(dtype) for dtype in casts),
        computation.map,
        None if computation.mapped_cast is None else Element(computation.mapped_cast),
    )
