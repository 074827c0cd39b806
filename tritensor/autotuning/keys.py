"""Size buckets, and the configurations that are filed under them."""

from typing import NamedTuple

import triton

from tritensor.runtime.device import WARP_SIZE


class Key(NamedTuple):
    family: str
    """Problems whose configurations are interchangeable: one kernel, element size and so on."""
    sizes: tuple[int, ...]
    """Buckets of the sizes that matter to that kernel."""


def bucket(size: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(size - 1, 0).bit_length()


def make_config(num_stages: int = 1, **parameters: int) -> triton.Config:
    return triton.Config(parameters, parameters["BLOCK_SIZE"] // WARP_SIZE, num_stages)


def config_fields(config: triton.Config) -> dict[str, int]:
    """The arguments of `make_config` that give `config`."""
    return config.kwargs | ({"num_stages": config.num_stages} if config.num_stages > 1 else {})
