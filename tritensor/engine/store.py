"""Finds a problem's tuned configuration: in the user's cache, else in the shipped table."""

import functools
import os
import warnings
from pathlib import Path

import triton

from tritensor.core.keys import Key
from tritensor.engine import table

SHIPPED_PATH = Path(__file__).parent / "tables" / "shipped.json"
MAX_DISTANCE = 5  # Doublings, over all sizes, beyond which the heuristic is the better guess.


def cache_path() -> Path:
    folder = os.environ.get("TRITENSOR_CACHE_DIR") or triton.knobs.cache.get_triton_dir("tritensor")
    return Path(folder) / "tuning.json"


@functools.cache
def cached() -> table.Table:
    """Read once, so that another process's tuning never changes this one's bits."""
    try:
        return table.read(cache_path())
    except table.TableError as error:
        warnings.warn(
            f"tritensor ignores its tuning cache and leaves it as is: {error}", stacklevel=2
        )
        return {}


@functools.cache
def shipped() -> table.Table:
    return {} if os.environ.get("TRITENSOR_SHIPPED_TABLE") == "0" else table.read(SHIPPED_PATH)


@functools.lru_cache(4096)
def find(gpu: str, key: Key) -> tuple[triton.Config, str] | None:
    """The configuration of the nearest tuned bucket, if it has one, and where it came from."""
    sources = {"tuning cache": cached(), "shipped table": shipped()}
    found = {name: table.nearest(tuned.get(gpu, {}), key) for name, tuned in sources.items()}
    source = min(found, key=lambda name: found[name][0])
    distance, config = found[source]
    return (config, source) if config and distance <= MAX_DISTANCE else None


def reread() -> None:
    """Make the next look-up read both files again."""
    for cache in (cached, shipped, find):
        cache.cache_clear()


def is_cached(gpu: str, key: Key) -> bool:
    return key in cached().get(gpu, {})


def remember(gpu: str, key: Key, config: triton.Config) -> None:
    cached().setdefault(gpu, {})[key] = config
    find.cache_clear()
    try:
        table.update(cache_path(), gpu, {key: config})
    except table.TableError as error:
        warnings.warn(f"tritensor keeps this tuning for this process only: {error}", stacklevel=2)
