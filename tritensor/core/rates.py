"""How fast an H100 reads and writes memory, which every kind's cost starts from."""

from collections.abc import Iterable

from tritensor.core.tensors import TensorSpec

MEMORY_BYTES = 2.8e6  # In a microsecond.


def streaming_time(specs: Iterable[TensorSpec]) -> float:
    """Microseconds to read or write each tensor once."""
    return sum(spec.footprint for spec in specs) / MEMORY_BYTES
