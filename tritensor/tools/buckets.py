"""One synthetic case for each size bucket that a sweep measures.

The sizes are a regular grid, independent of the benchmark's workloads. They lie a little under
powers of two, since exact ones suit every tile and so cannot tell configurations apart.
"""

import itertools
from collections.abc import Iterator

import torch

from tritensor.core import dtypes
from tritensor.ops.write_back.planning import MOST_TOTALLED
from tritensor.tools.cases import ContractionCase, ReductionCase
from tritensor.tools.slice_cases import Case, SliceCase, WeightGradientCase

_MIB = 2**20

# A light, a medium and a heavy state for the common dtypes.
_REDUCTIONS = [
    *itertools.product((torch.bfloat16, torch.float32), ("sum", "argmax", "var")),
    (torch.uint8, "amax"),
    (torch.float64, "sum"),
]
_INPUT_BYTES = (30 * _MIB, 240 * _MIB)
_ROW_LENGTHS = (8, 64, 960, 7680, 122880)
_LINES_AND_COLUMNS = (
    (8, 30720),
    (120, 30720),
    (120, 64),
    (1920, 960),
    (7680, 0),
    (0, 960),
    (0, 64),
    (0, 4),
)
"""Of the outer path; 0 takes whatever the input's size leaves."""

_RESULT_SIZES = (2**14, 2**18, 2**22, 2**25)
_SHORT_SIDES = (16, 32, 64, 128, 496, 1984)
_DEPTHS = (32, 112, 480, 3968, 63488)
_OPERAND_BYTES = (4 * _MIB, 512 * _MIB)
_MAX_PRODUCTS = 2**37

_SLICE_FUNCTIONS = ("cumsum", "logcumsumexp", "linear_recurrence", "softmax", "layer_norm")
_SLICE_LENGTHS = (64, 960, 7680, 122880, 2**22)


def cases() -> list[Case]:
    return [*_reductions(), *_contractions(), *_slices()]


def _reductions() -> Iterator[Case]:
    for (dtype, op), size, odd in itertools.product(_REDUCTIONS, _INPUT_BYTES, (0, 1)):
        values = size // dtype.itemsize
        layouts: list[tuple[tuple[int, ...], int]] = [((values - odd,), 0)]
        layouts += [((values // length, length - odd), 1) for length in _ROW_LENGTHS]
        for lines, columns in _LINES_AND_COLUMNS:
            lines, columns = lines or values // columns, columns or values // lines // 16 * 16
            layouts.append(((max(values // (lines * columns), 1), lines, columns - odd), 1))
        for shape, dim in layouts:
            name = f"{op}-{dtypes.name(dtype)}-{'x'.join(map(str, shape))}"
            yield ReductionCase(name, "bucket", op, shape, (dim,), dtype)


def _slices() -> Iterator[Case]:
    kinds = itertools.product((torch.bfloat16, torch.float32), _SLICE_LENGTHS)
    for dtype, length in kinds:
        slices = _INPUT_BYTES[-1] // 2 // dtype.itemsize // length // 2 * 2
        layouts = [((slices, length), 1), ((length, slices // 8 * 8 or slices), 0)]
        for op, (shape, dim) in itertools.product(_SLICE_FUNCTIONS, layouts):
            if dim or op != "layer_norm":
                name = f"{op}-{dtypes.name(dtype)}-{'x'.join(map(str, shape))}"
                yield SliceCase(name, "bucket", op, shape, dim, dtype)
        if length <= MOST_TOTALLED:
            name = f"rms_norm's gradients-{dtypes.name(dtype)}-{slices}x{length}"
            yield WeightGradientCase(name, "bucket", "rms_norm", (slices, length), 1, dtype)


def _contractions() -> Iterator[Case]:
    kinds = (torch.bfloat16, torch.float32, torch.float64)
    for dtype, area, n, k in itertools.product(kinds, _RESULT_SIZES, _SHORT_SIDES, _DEPTHS):
        m = area * 31 // 32 // n // 128 * 128 or 64
        largest = max(m * k, m * n) * dtype.itemsize
        if (
            m >= n
            and _OPERAND_BYTES[0] <= largest <= _OPERAND_BYTES[1]
            and m * n * k <= _MAX_PRODUCTS
        ):
            name = f"{dtypes.name(dtype)}-{m}x{n}x{k}"
            # Wide products are usually plain matrices, and narrow ones tensors with more axes.
            if n > 128 or m < 1024:
                yield ContractionCase(
                    name, "bucket", "mk,kn->mn", (("m", m), ("n", n), ("k", k)), dtype
                )
            else:
                sizes = (("l", m // 128), ("m", 128), ("n", n), ("k", k))
                yield ContractionCase(name, "bucket", "lkm,kn->lmn", sizes, dtype)
