"""Programmatic dependent launch, which hides most of the gap between two kernels."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_previous_kernel(OVERLAPS: tl.constexpr, RELEASE_NEXT: tl.constexpr = False) -> None:
    """Every kernel calls this before it touches memory, since it may have been started early.

    RELEASE_NEXT lets the next kernel's blocks take their places while this one runs. That suits
    a pair of which one is small; a large grid would crowd onto the first SMs to fall idle.
    """
    if OVERLAPS:
        gdc_wait()
        if RELEASE_NEXT:
            gdc_launch_dependents()
