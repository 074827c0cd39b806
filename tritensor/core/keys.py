"""Size buckets, and the configurations that are filed under them."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import triton

from tritensor.core.device import WARP_SIZE

POWERS_OF_2 = tuple(2**n for n in range(11))
_COMMON_FIELDS: dict[str, Sequence[int]] = {
    "BLOCK_SIZE": POWERS_OF_2[5:],
    "ELEMENTS_PER_THREAD": POWERS_OF_2,
    "BLOCKS_PER_SM": range(1, 1025),
    "num_stages": range(1, 17),
}


class Tunable(NamedTuple):
    """What tuning needs to know of a kernel."""

    fields: Mapping[str, Sequence[int]] = {}
    """Those of its configuration beyond the common ones, with their allowed values."""
    least_gain: float = 0.02
    """By how much a configuration must beat the heuristic to win a bucket."""


TUNABLES: dict[str, Tunable] = {}
"""Each kind of operation adds its kernels, under the first word of their families."""


def tunable(family: str) -> Tunable:
    return TUNABLES.get(family.partition("/")[0], Tunable())


class Key(NamedTuple):
    family: str
    """Problems whose configurations are interchangeable: one kernel, element size and so on."""
    sizes: tuple[int, ...]
    """Buckets of the sizes that matter to that kernel."""


def bucket(size: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(size - 1, 0).bit_length()


def distance(a: Key, b: Key) -> float:
    """How many doublings of a size lie between two buckets."""
    if a.family != b.family or len(a.sizes) != len(b.sizes):
        return math.inf
    return sum(abs(x - y) for x, y in zip(a.sizes, b.sizes, strict=True))


@functools.lru_cache(1024)
def make_config(num_stages: int = 1, **parameters: int) -> triton.Config:
    return triton.Config(parameters, parameters["BLOCK_SIZE"] // WARP_SIZE, num_stages)


def config_fields(config: triton.Config) -> dict[str, int]:
    """The arguments of `make_config` that give `config`."""
    return config.kwargs | ({"num_stages": config.num_stages} if config.num_stages > 1 else {})


def is_valid(family: str, fields: dict[str, Any]) -> bool:
    """Whether stored fields make a configuration that the family's kernel can be planned with."""
    allowed = {**_COMMON_FIELDS, **tunable(family).fields}
    fields = {"num_stages": 1} | fields
    return fields.keys() == allowed.keys() and all(
        type(value) is int and value in allowed[name] for name, value in fields.items()
    )
