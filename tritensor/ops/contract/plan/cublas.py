"""Estimates the time that torch takes for a contraction: copies into matrices, and cuBLAS."""

import math

import torch

from tritensor.core import rates
from tritensor.core.device import Device
from tritensor.core.layout import ceil_div
from tritensor.core.tensors import VECTOR_BYTES
from tritensor.ops.contract.problem.contraction import Contraction, Matrix

# Per microsecond on an H100, with the one of `rates.Rates` that it scales by.
_PRODUCTS = {"half": (380e6, "half"), "tf32": (180e6, "tf32"), "float64": (30e6, "float64")}
_FLOAT32_PRODUCTS = 24e6, "float32"
_LAUNCH = 3.0
_LEAST_TILE = 32, 32, 8
_UNALIGNED_SLOWDOWN = 2.5  # Of tensor cores, whose fastest kernels need aligned lines.
_COPY_PASSES = 6  # A copy reads and writes, and one of the two is seldom in order.


def microseconds(problem: Contraction, device: Device) -> float:
    batch, *sizes = problem.sizes
    rate, unit = _PRODUCTS.get(problem.arithmetic.name, _FLOAT32_PRODUCTS)
    rate *= getattr(rates.relative(device), unit) / (4 if problem.arithmetic.is_complex else 1)
    copied = [matrix.spec for matrix in problem.matrices if not _is_matrix(matrix)]
    in_place = [matrix for matrix in problem.matrices if _is_matrix(matrix)]
    if unit != "float32" and not all(map(_is_aligned, (*in_place, problem.result))):
        rate /= _UNALIGNED_SLOWDOWN
    if min(sizes[:2]) > 1 or (max(sizes[:2]) == 1 and batch > 1):  # Others have their own kernels.
        sizes = [ceil_div(size, tile) * tile for size, tile in zip(sizes, _LEAST_TILE, strict=True)]
    streaming = rates.streaming_time((*problem.inputs, *problem.results), device)
    copying = _LAUNCH * len(copied) + _COPY_PASSES * rates.streaming_time(copied, device)
    times = batch * math.prod(sizes) / rate, streaming
    return copying + _LAUNCH + (sum(times) if unit == "float32" else max(times))


def _is_matrix(operand: Matrix) -> bool:
    """Whether cuBLAS would read it in place."""
    return operand.major[0].strides[0] <= 1 and max(map(len, operand.groups)) == 1


def _is_aligned(matrix: Matrix) -> bool:
    dtype = matrix.spec.dtype
    return dtype == torch.float64 or matrix.vector * dtype.itemsize == VECTOR_BYTES
