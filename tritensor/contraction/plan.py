"""Shapes a contraction's tile, pipeline and grid from a configuration and the device."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton

from tritensor.contraction import costs
from tritensor.contraction.arithmetic import BFLOAT16_SPLIT, FLOAT16_SPLIT, INT8, Arithmetic
from tritensor.contraction.costs import Strategy
from tritensor.contraction.problem import A, B, Contraction, Matrix
from tritensor.jit.indexing import NARROW_LIMIT
from tritensor.layout import VECTOR_BYTES, Axis, TensorSpec, ceil_div, ceil_power_of_2, count
from tritensor.reduction.plan import MAX_SPLITS
from tritensor.runtime.device import Device

MAX_PARTIAL_BYTES = 64 * 2**20

_MAX_SIDE = 256  # The largest block that TMA copies.
_MIN_ROWS, _MIN_COLUMNS = 64, 16
_MIN_SPLIT_DEPTH = 256
_MAX_INT32_DEPTH = 2**16  # More int8 products than this could overflow the accumulator.
_MAX_TRUNCATED_DEPTH = 2**16  # A tensor core's truncating adds lose half precision beyond this.
_TMA_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8)
_SECTOR_BYTES, _CACHE_LINE_BYTES, _LONG_LINE_BYTES = 32, 128, 256
_MAX_DEPTH_PADDING = 1.4
_LONE_BLOCK_STAGES = 8  # With one block an SM, nothing but its pipeline hides latency.
# Loading a row or column of a tile takes as long as this many of its products.
_EDGE_COSTS = {"half": 64, BFLOAT16_SPLIT.name: 40, "float64": 12}
_TMA_PRODUCTS = 2**27  # Smaller problems end before the host has made the descriptors.
_SHARED_MEMORY_RESERVE = 2048  # Barriers and the like.


class Pipeline(NamedTuple):
    """How many tiles of the operands, of which depth, are in shared memory at once."""

    depth: int
    stages: int


@dataclass(frozen=True)
class ContractionPlan:
    problem: Contraction
    config: triton.Config
    strategy: Strategy
    operands: tuple[Matrix, ...]
    """As the contraction kernel reads them: packed or in place."""
    uses_tma: tuple[bool, ...]
    """For a, b and the result."""
    rows: int
    columns: int
    pipelines: dict[Arithmetic, Pipeline]
    """One launch for each; the probe lets only one of two run."""
    splits: int
    split_depth: int
    persistent_blocks: int
    """How many blocks share out the tiles, or 0 for one block a tile."""

    path = "contraction"

    @property
    def tile_counts(self) -> tuple[int, int, int]:
        batch, rows, columns, _ = self.problem.sizes
        return batch, ceil_div(rows, self.rows), ceil_div(columns, self.columns)

    def details(self) -> dict[str, str]:
        problem = self.problem
        groups = {
            "batch": problem.batch,
            "M": problem.rows,
            "N": problem.columns,
            "K": problem.depth,
        }
        tma = [name for name, used in zip(("a", "b", "result"), self.uses_tma, strict=True) if used]
        return {
            "axes": ", ".join(
                f"{name} {' x '.join(str(axis.size) for axis in reversed(axes))}"
                for name, axes in groups.items()
            ),
            "strategy": f"{self.strategy}" + (f", TMA for {', '.join(tma)}" if tma else ""),
            "estimates": costs.summary(problem),
            "tile": " or ".join(
                f"{self.rows} x {self.columns} x {depth} in {stages} stages of {arithmetic.name}"
                for arithmetic, (depth, stages) in self.pipelines.items()
            ),
            "grid": f"{math.prod(self.tile_counts)} tiles x {self.splits} splits"
            + (f" on {self.persistent_blocks} blocks" if self.persistent_blocks else ""),
        }


def plan(problem: Contraction, config: triton.Config, device: Device) -> ContractionPlan:
    strategy = costs.choose_strategy(problem)
    operands = tuple(
        packed_matrix(problem, side) if strategy.packs[side] else problem.operand(side)
        for side in (A, B)
    )
    area = config.kwargs["BLOCK_SIZE"] * config.kwargs["ELEMENTS_PER_THREAD"]
    rows, columns = tile_shape(problem, area, device)
    batch, m, n, depth = problem.sizes
    tiles = batch * ceil_div(m, rows) * ceil_div(n, columns)
    blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"]
    splits = _splits(problem, blocks // tiles)

    wants_tma = (
        device.has_tma and math.prod(problem.sizes) >= _TMA_PRODUCTS and config.kwargs["TMA"]
    )
    loads_tma = tuple(
        bool(wants_tma)
        and _is_box(
            operand, _SECTOR_BYTES if operand.run_bytes < _LONG_LINE_BYTES else VECTOR_BYTES
        )
        for operand in operands
    )
    staging = rows * columns * problem.results[0].dtype.itemsize
    can_stage = splits == 1 and staging <= device.shared_memory // 3
    stores_tma = wants_tma and can_stage and problem.computation.epilogue is None
    stores_tma = (
        bool(stores_tma)
        and problem.interleaved is None
        and _is_box(problem.output(0), _SECTOR_BYTES)
    )
    is_persistent = bool(config.kwargs["PERSISTENT"]) and can_stage and tiles > blocks

    arithmetics = [problem.arithmetic]
    if strategy.probes:
        arithmetics.insert(0, FLOAT16_SPLIT.like(problem.arithmetic))
    # A persistent block loads its next tile while it stores, so the two cannot share memory.
    budget = device.shared_memory - _SHARED_MEMORY_RESERVE - staging * is_persistent
    wanted = Pipeline(_tile_depth(problem, config.kwargs["BLOCK_DEPTH"]), config.num_stages)
    steps = ceil_div(depth, splits * wanted.depth)
    if tiles * splits <= device.sm_count:
        wanted = wanted._replace(stages=_LONE_BLOCK_STAGES)
    if not is_persistent:
        wanted = wanted._replace(stages=min(wanted.stages, steps + (steps > 1)))
    pipelines = {
        arithmetic: _fit(
            wanted,
            _bytes_per_depth(problem, strategy, arithmetic, (rows, columns)),
            budget,
            _least_depth(arithmetic),
        )
        for arithmetic in arithmetics
    }
    step = max(pipeline.depth for pipeline in pipelines.values())
    split_depth = ceil_div(depth, splits * step) * step
    return ContractionPlan(
        problem,
        config,
        strategy,
        operands,
        (*loads_tma, stores_tma),
        rows,
        columns,
        pipelines,
        ceil_div(depth, split_depth),
        split_depth,
        blocks * is_persistent,
    )


def tile_shape(problem: Contraction, area: int, device: Device) -> tuple[int, int]:
    """The rows and columns of the tile, of at most `area`, that wastes the least."""
    batch, m, n, depth = problem.sizes
    least = {"rows": _MIN_ROWS, "columns": _MIN_COLUMNS}
    if problem.interleaved:
        role, first, second = problem.interleaved
        least[role] = max(least[role], first * second)
    shapes = []
    for columns in (256, 128, 64, 32, 16):
        rows = min(area // columns, _MAX_SIDE, max(ceil_power_of_2(m), least["rows"]))
        if columns >= least["columns"] and rows >= least["rows"]:
            shapes.append((rows, columns))
    edge_cost = _EDGE_COSTS.get(problem.arithmetic.name, _EDGE_COSTS["half"])

    def work(shape: tuple[int, int]) -> float:
        rows, columns = shape
        tiles = batch * ceil_div(m, rows) * ceil_div(n, columns)
        return tiles * (rows * columns + edge_cost * (rows + columns))

    return min(shapes, key=work, default=(least["rows"], least["columns"]))


def packed_matrix(problem: Contraction, side: int) -> Matrix:
    """The first plane of an operand's copy. Its spec covers all planes."""
    operand, arithmetic = problem.operand(side), problem.arithmetic
    batch, free, depth = (count(axes) for axes in (operand.batch, operand.first, operand.second))
    itemsize = arithmetic.term_dtype.itemsize
    # Keeping the source's contiguous group, where it has whole vectors, needs no transposition.
    is_transposed = operand.is_transposed and operand.run_bytes >= VECTOR_BYTES
    is_transposed &= not arithmetic.needs_depth_major
    major, minor = (free, depth) if is_transposed else (depth, free)
    # Lines that start on a cache line, or short ones on a sector, take the fewest transactions.
    unit = (_CACHE_LINE_BYTES if major * itemsize > _LONG_LINE_BYTES else _SECTOR_BYTES) // itemsize
    pitch = ceil_div(major, unit) * unit
    spec = TensorSpec.dense((arithmetic.planes, batch, minor, pitch), arithmetic.term_dtype)
    lines, elements = (Axis(minor, (pitch,)),), (Axis(major, (1,)),)
    first, second = (elements, lines) if is_transposed else (lines, elements)
    return Matrix(spec, (Axis(batch, (minor * pitch,)),), first, second)


def _is_box(matrix: Matrix, alignment: int) -> bool:
    """Whether TMA can address the matrices: one axis a group, and lines that start aligned."""
    spec = matrix.spec
    if any(len(axes) > 1 for axes in matrix[1:]) or spec.dtype not in _TMA_DTYPES:
        return False
    (batch,), (major,), (minor,) = matrix.batch, matrix.major, matrix.minor
    steps = [minor.strides[0], *batch.strides[: batch.size > 1]]
    return (
        major.strides[0] == 1
        and not (spec.misalignment or spec.negated)
        and all(step and step * spec.dtype.itemsize % alignment == 0 for step in steps)
        and max(batch.size, major.size, minor.size) < NARROW_LIMIT
    )


def _splits(problem: Contraction, to_fill_device: int) -> int:
    batch, m, n, depth = problem.sizes
    split_bytes = batch * m * n * sum(dtype.itemsize for dtype in problem.computation.part_dtypes)
    affordable = MAX_PARTIAL_BYTES // split_bytes
    wanted = min(to_fill_device, depth // _MIN_SPLIT_DEPTH)
    if problem.arithmetic.name == "half" and not problem.arithmetic.promotes:
        wanted = max(wanted, ceil_div(depth, _MAX_TRUNCATED_DEPTH))
    needed = ceil_div(depth, _MAX_INT32_DEPTH) if problem.arithmetic == INT8 else 1
    return max(min(wanted, affordable, MAX_SPLITS), needed)


def _least_depth(arithmetic: Arithmetic) -> int:
    return 32 if arithmetic == INT8 else 16


def _tile_depth(problem: Contraction, most: int) -> int:
    total, least = problem.sizes[3], _least_depth(problem.arithmetic)
    depth = max(most, least)
    while ceil_div(total, depth) * depth > _MAX_DEPTH_PADDING * ceil_div(total, least) * least:
        depth //= 2
    return depth


def _bytes_per_depth(
    problem: Contraction, strategy: Strategy, arithmetic: Arithmetic, sides: tuple[int, int]
) -> tuple[int, int]:
    """Shared memory for each stage, and for the terms of operands that are converted in place."""
    per_stage = converted = 0
    for spec, is_packed, length in zip(problem.inputs, strategy.packs, sides, strict=True):
        planes = length * arithmetic.planes * arithmetic.term_dtype.itemsize
        per_stage += planes if is_packed else length * spec.dtype.itemsize
        is_ready = spec.dtype == arithmetic.term_dtype and not spec.negated
        if not is_packed and (not is_ready or arithmetic.needs_depth_major):
            converted += planes
    return per_stage, converted


def _fit(wanted: Pipeline, bytes_per_depth: tuple[int, int], budget: int, least: int) -> Pipeline:
    (depth, stages), (per_stage, converted) = wanted, bytes_per_depth
    while depth * (stages * per_stage + converted) > budget and (stages > 1 or depth > least):
        if stages > 3 or depth == least:
            stages -= 1
        else:
            depth //= 2
    return Pipeline(depth, stages)


def needs_repair(arithmetic: Arithmetic) -> bool:
    return arithmetic.name == BFLOAT16_SPLIT.name
