"""Distances between two sets of points, and each point's nearest neighbours."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.api import contractions
from tritensor.api.fusing import Fusion
from tritensor.api.reductions.general import reduce
from tritensor.core import dtypes, scalars
from tritensor.ops.contract.equations import pairings
from tritensor.pytorch import autocast, dlpack
from tritensor.reducers.ranking import MOST_RANKS

_ALL_PAIRS, _WITH_OWN = "...nd,...md->...nm", "...nd,...nkd->...nk"
_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_LEAST_EXPANDED_DEPTH = 8  # Fewer differences take less time than tensor cores do.
_HARMLESS_CANCELLING = 16
_EPSILON = torch.finfo(torch.float32).eps
_GATHERED_BYTES = 2**25  # They stay in L2.


class Neighbours(NamedTuple):
    distances: Tensor
    indices: Tensor


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = _MODES[0],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The distance between each pair of points, as `torch.cdist`, with no loss to cancelling.

    Args:
        x1: Points of shape (..., n, d).
        x2: Points of shape (..., m, d). The leading axes broadcast.
        p: The order of the norm, from 0 to infinity.
        compute_mode: As in torch, but all modes subtract the coordinates.
        out: Where to write: a tensor of shape (..., n, m) and any layout.

    Example:
        >>> distances = tt.cdist(points, centres)
    """
    if compute_mode not in _MODES:
        raise ValueError(f"{compute_mode} is not a valid value for compute_mode")
    x1, x2, p = _checked("cdist", x1, x2, p)
    return _distances(_ALL_PAIRS, x1, x2, p, out)


def nearest(x: Tensor, y: Tensor, k: int | None = None, p: float = 2.0) -> Neighbours:
    """Each x's nearest y, without storing the distances of all pairs. Ties go to the first.

    Args:
        x: Points of shape (..., n, d).
        y: Points of shape (..., m, d). The leading axes broadcast.
        k: How many neighbours to find, up to 32. They come along a last axis, nearest first.
        p: The order of the norm, from 0 to infinity.

    Returns:
        The distances, which have gradients, and the indices into y's points.

    Example:
        >>> distances, labels = tt.nearest(points, centres)
    """
    x, y, p = _checked("nearest", x, y, p)
    (count,) = scalars.integers([1 if k is None else k], "k")
    if not 1 <= count <= min(y.shape[-2], MOST_RANKS - 1):
        raise RuntimeError(
            f"cannot find {count} nearest among {y.shape[-2]} points: k must be from 1 to their "
            f"number, and at most {MOST_RANKS - 1}"
        )
    with torch.autocast(autocast.KERNEL_DEVICE, enabled=False):
        indices = _search(x.detach(), y.detach(), count, p)
        if count > 1:  # So that a stable sort leaves ties in this order.
            indices = indices.sort().values
        distances = _to_chosen(x, y, indices, p)
    if count > 1:
        distances, order = distances.sort(stable=True)
        indices = indices.gather(-1, order)
    if k is None:
        distances, indices = distances.squeeze(-1), indices.squeeze(-1)
    return Neighbours(distances.to(_result_dtype(x)), indices)


def _checked(name: str, x: Any, y: Any, p: Any) -> tuple[Tensor, Tensor, float]:
    x, y, p = dlpack.as_tensor(x), dlpack.as_tensor(y), scalars.number(p, "p")
    if min(x.dim(), y.dim()) < 2 or x.shape[-1] != y.shape[-1]:
        raise RuntimeError(
            f"{name} needs points of shapes (..., n, d) and (..., m, d), got {(*x.shape,)} and "
            f"{(*y.shape,)}"
        )
    is_mixed = x.dtype != y.dtype and not torch.is_autocast_enabled(x.device.type)
    if is_mixed or not (x.is_floating_point() and y.is_floating_point()):
        raise RuntimeError(f"{name} needs one floating-point dtype, got {x.dtype} and {y.dtype}")
    if not p >= 0:
        raise RuntimeError(f"{name} needs an order p that is not negative, got {p}")
    return x, y, p if x.shape[-1] else 1


def _result_dtype(x: Tensor) -> torch.dtype:
    """torch's autocast gives distances in float32."""
    is_cast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return dtypes.working(x.dtype) if is_cast else dtypes.arithmetic(x.dtype)


def _distances(
    equation: str, x: Tensor, y: Tensor, p: float, out: Tensor | None, dtype: Any = None
) -> Tensor:
    fusion = Fusion("Euclidean distance" if float(p) == 2 else "distance", order=p)
    return _contract(equation, x, y, dtype or _result_dtype(x), fusion, out=out)


def _contract(
    equation: str, x: Tensor, y: Tensor, dtype: Any, fusion: Fusion, **options: Any
) -> Any:
    return contractions.run(
        pairings.of_einsum, equation, (x, y), "contiguous", dtype, fused=fusion, **options
    )


def _search(x: Tensor, y: Tensor, count: int, p: float) -> Tensor:
    """The indices of the nearest, as (..., n, count)."""
    wide = dtypes.working(x.dtype)
    is_shallow = x.shape[-1] < _LEAST_EXPANDED_DEPTH
    if float(p) == 2 and is_shallow and count == 1:
        coordinates = *x.unsqueeze(-2).unbind(-1), *y.unsqueeze(-3).unbind(-1)
        return reduce(coordinates, "argmin", -1, True, map=_squared_distance, dtype=wide)  # type: ignore[return-value]
    if p != 2 or is_shallow or wide == torch.float64:
        return _by_differences(x, y, count, p, None)
    indices, is_certain = _by_products(x, y, count)
    return indices.where(is_certain, _by_differences(x, y, count, p, ~is_certain))


def _by_differences(x: Tensor, y: Tensor, count: int, p: float, rows: Tensor | None) -> Tensor:
    statistic = "argmin" if count == 1 else f"{count} smallest"
    semiring = "squared distance" if float(p) == 2 else "distance"
    fusion = Fusion(semiring, (statistic,), -1, where=rows, order=p)
    return torch.stack(_contract(_ALL_PAIRS, x, y, dtypes.working(x.dtype), fusion)[-count:], -1)


def _by_products(x: Tensor, y: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Ranks by |y|^2 - 2 x.y on tensor cores, and says for which x that cannot have misled.

    A y as near as the last one chosen has |y| <= |x| + distance, which bounds its score's error.
    That is harmless if it is small beside the distance, or beside the gap to the next score.
    """
    squares: Any = [reduce(t, "sum", -1, map=_square, dtype=torch.float32) for t in (x, y)]
    of_x, of_y = squares
    statistics = ("min", "runner up") if count == 1 else (f"{count + 1} smallest",)
    fusion = Fusion(None, statistics, -1, dtype=torch.float32, is_exact=True)
    options = {"epilogue": _score, "epilogue_inputs": [of_y.unsqueeze(-2)]}
    found = _contract(_ALL_PAIRS, x, y, dtypes.arithmetic(x.dtype), fusion, **options)
    if count == 1:
        found = found[0], found[2], found[1], None
    # The roundings of the split, and one for each sum in a tensor core.
    error = (8 + x.shape[-1] / 16) * _EPSILON
    scores = found[0], found[count - 1], found[count], of_x, error
    certain: Any = reduce(scores, "all", (), map=_is_certain)
    return torch.stack(found[count + 1 : -1], -1), certain.unsqueeze(-1)


def _is_certain(first: Tensor, last: Tensor, next: Tensor, of_x: Tensor, error: Tensor) -> Tensor:
    square = (last + of_x).clamp(min=0)
    reach = (of_x.sqrt() + square.sqrt()) ** 2
    is_apart = next - last > 6 * error * reach  # Two scores, each with terms of up to 3 reaches.
    return ((reach <= _HARMLESS_CANCELLING * square) | is_apart) & (first + 2 * last).isfinite()


def _squared_distance(*coordinates: Tensor) -> Tensor:
    """Those of x, and then those of y."""
    depth = len(coordinates) // 2
    total = _square(coordinates[0] - coordinates[depth])
    for i in range(1, depth):
        total = total + _square(coordinates[i] - coordinates[depth + i])
    return total


def _square(x: Tensor) -> Tensor:
    return x * x


def _score(product: Tensor, of_y: Tensor) -> Tensor:
    return of_y - 2 * product


def _to_chosen(x: Tensor, y: Tensor, indices: Tensor, p: float) -> Tensor:
    """Unrounded distances. The chosen points are gathered for some of the x at a time."""
    batch, (m, d) = indices.shape[:-2], y.shape[-2:]
    row_bytes = math.prod(batch) * indices.shape[-1] * d * y.itemsize
    rows = max(_GATHERED_BYTES // max(row_bytes, 1), 1)
    points, numbers = y.flatten(0, -2), indices
    if y.dim() > 2:
        starts = torch.arange(0, points.shape[0], m, device=y.device)
        numbers = indices + starts.view(*y.shape[:-2], 1, 1)
    parts = [
        _distances(_WITH_OWN, some, torch.embedding(points, own), p, None, dtypes.working(x.dtype))
        for some, own in zip(x.split(rows, -2), numbers.split(rows, -2), strict=True)
    ]
    return torch.cat(parts, -2)
