"""How fast each class of GPU multiplies and reads, at its nominal peak."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from tritensor.core.device import H100, Device
from tritensor.core.tensors import TensorSpec

MEMORY_BYTES = 2.8e6  # That an H100 moves in a microsecond.


class Rates(NamedTuple):
    """Of one SM. Those of arithmetic are multiply-adds in a clock cycle."""

    half: float
    """On tensor cores, into float32."""
    tf32: float
    int8: float
    float64: float
    float32: float
    """Without tensor cores."""
    memory: float
    """Bytes in a clock cycle."""
    gigahertz: float


_BY_CAPABILITY = {
    80: Rates(1024, 512, 2048, 64, 64, 12.5, 1.41),
    90: Rates(2048, 1024, 4096, 128, 128, 13.9, 1.83),
    100: Rates(4096, 2048, 8192, 64, 128, 28, 1.86),
    103: Rates(4096, 2048, 256, 2, 128, 28, 1.86),
}
# Workstation cards of these architectures multiply halves twice as fast, which changes no choice.
_GEFORCE = Rates(256, 128, 1024, 2, 128, 4, 2.2)


def of(device: Device) -> Rates:
    """The interpreter plans as an H100 does."""
    return _BY_CAPABILITY.get(device.capability or H100.capability, _GEFORCE)


@functools.cache
def relative(device: Device) -> Rates:
    """The whole device's rates, as multiples of an H100's."""
    rates, reference = of(device), of(H100)
    sms = device.sm_count / H100.sm_count if device.capability else 1
    scale = sms * rates.gigahertz / reference.gigahertz
    return Rates._make(scale * a / b for a, b in zip(rates, reference, strict=True))


def streaming_time(specs: Iterable[TensorSpec], device: Device) -> float:
    """Microseconds to read or write each tensor once."""
    return sum(spec.footprint for spec in specs) / (MEMORY_BYTES * relative(device).memory)
