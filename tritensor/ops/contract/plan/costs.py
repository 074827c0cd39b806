"""The cost model: whether to use tensor cores, and which operands to pack first.

Its rates were measured on an H100, and are scaled to other GPUs by their class. What settles a
result's layout or an einsum's order is judged at the H100's, so that no device changes those.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tritensor.core import rates
from tritensor.core.device import H100, Device
from tritensor.core.layout import SECTOR_BYTES, ceil_div, ceil_power_of_2
from tritensor.core.rates import MEMORY_BYTES
from tritensor.core.tensors import VECTOR_BYTES
from tritensor.ops.contract.problem.arithmetic import (
    BFLOAT16_SPLIT,
    FLOAT16_SPLIT,
    FLOAT64,
    IEEE,
    Arithmetic,
)
from tritensor.ops.contract.problem.contraction import A, B, Contraction, Matrix

_PACKED_BYTES = 2**30  # Copies may take this, or as much as the operands do.

# Per microsecond.
_CACHE_BYTES = 8e6
_STREAMED_PRODUCTS = 1.5e6
_SPLIT_VALUES = (4e6, 1.25e6)  # Terms of a stay in registers; those of b go to shared memory.
_TILES = 500
_PRODUCTS = {
    # By arithmetic, with the one of `rates.Rates` that it scales by.
    "half": (330e6, "half"),
    BFLOAT16_SPLIT.name: (290e6, "half"),
    FLOAT16_SPLIT.name: (290e6, "half"),
    "int8": (600e6, "int8"),
    "tf32": (160e6, "tf32"),
    "float64": (26e6, "float64"),
    "ieee": (14e6, "float32"),
}
_HALF = Arithmetic("half", torch.float16)
_ARITHMETIC_BY_SIZE = {4: BFLOAT16_SPLIT, 8: FLOAT64}

_LAUNCH = 3.0
# Microseconds that a lone block takes for each unit of depth, up to where the depth is split.
_DEPTH_LATENCY, _UNSPLIT_DEPTH = {"ieee": 0.035, "float64": 0.013}, 256
_NOMINAL_TILE, _FLOAT64_TILE = 128, 64
_LEAST_SCALED_DEPTH = 128


class Strategy(NamedTuple):
    packs: tuple[bool, bool] = (False, False)
    """Whether a and b are first copied into the tensor cores' own dtype and order."""
    scales: bool = False
    """Whether the copies are scaled, and so take the cheaper split, into float16 terms."""

    def __str__(self) -> str:
        packed = " and ".join(name for name, packs in zip("ab", self.packs, strict=True) if packs)
        return "scale and pack" if self.scales else f"pack {packed}" if packed else "direct"

    def arithmetic(self, problem: Contraction) -> Arithmetic:
        return FLOAT16_SPLIT.like(problem.arithmetic) if self.scales else problem.arithmetic


_UNSCALED = [Strategy((a, b)) for a, b in itertools.product((False, True), repeat=2)]
_SCALED = Strategy((True, True), scales=True)


def suits_splits(device: Device) -> bool:
    """Whether float32 is faster as several products of halves than by plain arithmetic."""
    speed = rates.of(device)
    return speed.half > BFLOAT16_SPLIT.products * speed.float32


def on_device(problem: Contraction, device: Device) -> Contraction:
    """With plain float32 in place of a split that the device's tensor cores are too slow for."""
    if problem.arithmetic.terms == 1 or suits_splits(device):
        return problem
    return problem._replace(arithmetic=IEEE.like(problem.arithmetic))


def choose_strategy(problem: Contraction, device: Device) -> Strategy:
    times = estimates(problem, device)
    return min(times, key=times.__getitem__, default=Strategy((True, True)))


def is_thin(problem: Contraction) -> bool:
    """Whether the reduction kernels would be faster than tensor cores."""
    return as_reduction(problem, H100) < min(estimates(problem, H100).values(), default=math.inf)


def step_time(
    operands: Sequence[dict[int, int]], result: dict[int, int], dtype: torch.dtype
) -> float:
    """Microseconds for a step of an einsum, from the sizes of its labels alone."""
    a, b = operands[0], operands[-1]
    moved = sum(math.prod(sizes.values()) for sizes in (*operands, result)) * dtype.itemsize
    products = math.prod((a | b).values()) * (4 if dtype.is_complex else 1)
    sides = (math.prod(n for k, n in x.items() if k not in y) for x, y in ((a, b), (b, a)))
    rows, columns = sorted(sides, reverse=True)
    multiplying = products * (columns > 1) / _STREAMED_PRODUCTS
    if dtype.is_floating_point or dtype.is_complex or dtype.itemsize == 1:
        arithmetic = _ARITHMETIC_BY_SIZE.get(dtype.to_real().itemsize, _HALF)
        rate = _PRODUCTS[arithmetic.name][0] / arithmetic.products
        padding = max(64 / max(rows, 1), 1) * max(16 / max(columns, 1), 1)
        multiplying = min(multiplying, products * padding / rate)
    return _LAUNCH + _overlapped(moved / MEMORY_BYTES, multiplying)


def summary(problem: Contraction, device: Device) -> str:
    times = [*estimates(problem, device).items(), ("reduction", as_reduction(problem, device))]
    return ", ".join(f"{name} {time:.0f} us" for name, time in times)


@functools.lru_cache(64)
def estimates(problem: Contraction, device: Device) -> dict[Strategy, float]:
    """Microseconds for each strategy that can serve the problem."""
    speed = rates.relative(device)
    times = _times(problem, _UNSCALED, speed)
    # A tile is reviewed as a whole, which would let one row choose another's arithmetic.
    may_scale = not problem.computation.is_invariant and problem.sizes[3] >= _LEAST_SCALED_DEPTH
    if may_scale and problem.arithmetic.name == BFLOAT16_SPLIT.name:
        times |= _times(problem, [_SCALED], speed)
    if is_possible(problem, _UNSCALED[-1], device) and problem.arithmetic.name != FLOAT64.name:
        return times  # No other strategy needs more.
    return {s: time for s, time in times.items() if is_possible(problem, s, device)}


def is_possible(problem: Contraction, strategy: Strategy, device: Device) -> bool:
    packed = 0
    for side, spec in enumerate(problem.inputs):
        if strategy.packs[side]:
            packed += _packed_bytes(problem, side, strategy.arithmetic(problem))
        elif problem.arithmetic.name == FLOAT64.name and spec.dtype.to_real() != torch.float64:
            return False  # Triton cannot widen a tile on its way into a float64 dot.
    if packed > device.scratch_limit:
        return False
    return packed <= _PACKED_BYTES or packed <= sum(spec.footprint for spec in problem.inputs)


def _packed_bytes(problem: Contraction, side: int, arithmetic: Arithmetic) -> int:
    batch, rows, columns, depth = problem.sizes
    values = batch * (columns if side == B else rows) * depth
    return values * arithmetic.planes * arithmetic.term_dtype.itemsize


def as_reduction(problem: Contraction, device: Device) -> float:
    batch, rows, columns, depth = problem.sizes
    moved = sum(spec.footprint for spec in problem.inputs + problem.results)
    width = max(spec.dtype.itemsize for spec in problem.inputs)
    products = batch * rows * columns * depth * max(width / 4, 1)
    if min(rows, columns) == 1:
        products = 0  # Every value of the larger operand is used once, as it streams past.
    speed = rates.relative(device)
    streaming = products / (_STREAMED_PRODUCTS * speed.float32)
    return _LAUNCH + max(moved / (MEMORY_BYTES * speed.memory), streaming)


class _Supply(NamedTuple):
    """What it takes to bring one operand to the tensor cores."""

    before: float
    """Microseconds of packing."""
    moved: float
    """Bytes."""
    loading: float
    converting: float


def _times(
    problem: Contraction, strategies: Sequence[Strategy], speed: rates.Rates
) -> dict[Strategy, float]:
    """For strategies of one arithmetic."""
    arithmetic = strategies[0].arithmetic(problem)
    batch, *sides, depth = problem.sizes
    most = _FLOAT64_TILE if arithmetic.name == FLOAT64.name else _NOMINAL_TILE
    tile = [max(min(ceil_power_of_2(sides[i]), most), least) for i, least in ((A, 64), (B, 16))]
    tiles = list(map(ceil_div, sides, tile))
    padded_depth = ceil_div(depth, 16) * 16
    tile_count = batch * tiles[A] * tiles[B]
    rate, unit = _PRODUCTS[arithmetic.name]
    products = tile_count * tile[A] * tile[B] * padded_depth * arithmetic.products
    multiplying = products / (rate * getattr(speed, unit))
    memory, cache = MEMORY_BYTES * speed.memory, _CACHE_BYTES * speed.memory

    def supplies(side: int) -> tuple[_Supply, _Supply]:
        """In place, and packed."""
        operand, passes = problem.matrices[side], tiles[1 - side]
        read, packed = operand.spec.footprint, _packed_bytes(problem, side, arithmetic)
        per_pass = batch * sides[side] * depth * operand.spec.dtype.itemsize
        converting = 0.0
        if arithmetic.terms > 1 or arithmetic.name == "tf32":
            values = tile_count * tile[side] * padded_depth * (1 + arithmetic.is_complex)
            converting = values / (_SPLIT_VALUES[side] * speed.float32)
            converting *= _narrowness(operand) ** (1 + 0.6 * side)
        before = _LAUNCH + (read + packed) / memory
        if strategies[0].scales:  # It reads in the depth's order, and a review follows.
            before += _LAUNCH / 2 + _scattering(operand) * read / memory
        loading = per_pass * passes * _slowdown(operand, arithmetic) / cache
        return _Supply(0, read, loading, converting), _Supply(
            before, packed, packed * passes / cache, 0
        )

    of_a, of_b, stored = supplies(A), supplies(B), problem.results[0].footprint
    latency = min(depth, _UNSPLIT_DEPTH) * _DEPTH_LATENCY.get(arithmetic.name, 0)
    times = {}
    for strategy in strategies:
        both = map(operator.add, of_a[strategy.packs[A]], of_b[strategy.packs[B]])
        before, moved, loading, converting = both
        computing = max(multiplying + converting, latency)
        main = _overlapped((stored + moved) / memory, loading, computing, tile_count / _TILES)
        times[strategy] = before + _LAUNCH + main
    return times


def _overlapped(*times: float) -> float:
    return max(times) + 0.1 * (sum(times) - max(times))


def _scattering(operand: Matrix) -> float:
    """By how much a chunk of lines takes longer to read than the operand in its own order."""
    fastest = min(axes[0].strides[0] or math.inf for axes in operand.groups)
    return 0.1 if fastest == 1 else 2


def _narrowness(operand: Matrix) -> float:
    return VECTOR_BYTES / (operand.vector * operand.spec.dtype.itemsize)


def _slowdown(operand: Matrix, arithmetic: Arithmetic) -> float:
    """How much longer tiles take to load in place than packed, as fitted to measurements."""
    slowdown = _narrowness(operand) ** 0.75 * max(64 / operand.run_bytes, 1) ** 0.85
    if operand.vector * operand.spec.dtype.itemsize < 4:
        slowdown *= 1.5  # Such copies cannot be asynchronous, so nothing hides their latency.
    if operand.run_bytes < 512 and operand.run_bytes % SECTOR_BYTES:
        slowdown = max(slowdown, 2)  # A tile's lines break off in the middle of a sector.
    transposes = arithmetic.needs_depth_major and operand.is_transposed
    return max(slowdown, 4 * transposes)
