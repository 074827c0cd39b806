"""The broadcast kernel. What repeats along an axis of a tile is loaded and worked on once."""

import triton
import triton.language as tl

from tritensor.jit.elements import Element, broadcast, decode
from tritensor.jit.indexing import View, add_offsets, offsets, whole_vectors
from tritensor.jit.memory import load
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.results import Outputs, store_results
from tritensor.jit.static import Static, static
from tritensor.reducers.parameters import as_floats


class Source(Static):
    """An input, or the index."""

    element: Element | None
    varies_by_line: bool
    varies_by_column: bool
    vector: int


class Task(Static):
    function: triton.JITFunction
    """Takes the inputs' values and then the `NUMBERS`, and returns each result's."""
    sources: tuple[Source, ...]
    outputs: Outputs
    window: int
    """Above 1, a tile's lines lie this many apart, and so are equally far from an aligned vector
    of the result. Its columns start that much earlier."""
    numbers: Element
    overlaps: bool


@triton.jit
def broadcast_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    view: View,
    gather: tl.tuple,
    count: tl.tensor,
    numbers: tl.tuple,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    TASK: tl.constexpr,
) -> None:
    """`view` has the strides of the inputs, the index and the outputs, for lines and columns.

    `gather` may be the size and stride of an axis of the second input, along which the first picks.
    """
    await_previous_kernel(TASK.overlaps)
    LINES: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS
    WINDOW: tl.constexpr = TASK.window
    lines, columns, tile = view.first.total, view.second.total, tl.program_id(0)
    across, down = tl.cdiv(columns + WINDOW - 1, COLUMNS), tl.cdiv(lines, LINES * WINDOW) * WINDOW
    origins, row = offsets(tile // across // down, view.batch), tile // across % down
    top = (row // WINDOW).to(lines.dtype) * (LINES * WINDOW) + row % WINDOW
    left = (tile % across).to(columns.dtype) * COLUMNS
    if WINDOW > 1:
        left -= ((origins[-1] + offsets(top, view.first)[-1]) % WINDOW).to(left.dtype)
    line, across_tile = top + tl.arange(0, LINES)[:, None] * WINDOW, tl.arange(0, COLUMNS)[None, :]
    column = left + across_tile
    by_line, by_column = offsets(line, view.first), offsets(column, view.second)
    has_line = line < lines
    if WINDOW > 1:
        has_column = (column >= 0) & (column < columns)
    else:
        has_column = whole_vectors(column, columns, TASK.outputs.widest_vector)

    values: tl.tuple = ()
    for i in tl.static_range(len(TASK.sources)):
        at, inside = tl.broadcast_to(origins[i], (1, 1)), tl.full((1, 1), True, tl.int1)
        if TASK.sources[i].varies_by_line:
            at, inside = at + by_line[i], inside & has_line
        if TASK.sources[i].varies_by_column:
            at, inside = at + by_column[i], inside & has_column
        if len(gather) > 0 and i == 1:
            at += values[0].to(gather[1].dtype) * gather[1]
            inside &= (values[0] >= 0) & (values[0] < gather[0])
        values += (_value(inputs, i, at, inside, static(TASK.sources[i])),)
    values += (count,) + as_floats(numbers, static(TASK.numbers))

    results = TASK.function(*values)
    results = [broadcast(result, (LINES, COLUMNS)) for result in results]
    targets = add_offsets(add_offsets(origins, by_line), by_column)[len(TASK.sources) :]
    if WINDOW > 1:
        start = left + across_tile // WINDOW * WINDOW
        is_whole = (start >= 0) & (start + WINDOW <= columns)
        if left < 0 or left + COLUMNS > columns:
            is_end = has_column & ~is_whole
            store_results(results, outputs, targets, has_line & is_end, static(TASK.outputs))
        has_column = is_whole
    store_results(results, outputs, targets, has_line & has_column, static(TASK.outputs))


@triton.jit
def _value(
    inputs: tl.tuple, INDEX: tl.constexpr, at: tl.tensor, inside: tl.tensor, SOURCE: tl.constexpr
) -> tl.tensor:
    ELEMENT: tl.constexpr = SOURCE.element
    if ELEMENT is None:
        return at
    else:
        return decode(load(inputs[INDEX], at, inside, ELEMENT, SOURCE.vector), ELEMENT)
