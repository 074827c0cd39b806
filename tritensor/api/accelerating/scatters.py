"""Stand-ins for torch's reductions by segment and by index."""

import math
from typing import Any

import torch
from torch import Tensor

from tritensor.api import scans
from tritensor.api.reductions import extrema, sums
from tritensor.api.segments import Groups
from tritensor.core import dtypes
from tritensor.core.layout import wrap_axes


def _reduced(
    name: str, x: Tensor, dim: int, initial: float | None = None, **options: Any
) -> Tensor:
    if name in ("amax", "amin"):
        worst = -math.inf if name == "amax" else math.inf
        return getattr(extrema, name)(
            x, dim, initial=worst if initial is None else initial, **options
        )
    if name not in ("sum", "mean", "prod") or initial is not None:
        raise ValueError(f"{name} is not served with these arguments")
    return getattr(sums, name)(x, dim, **options)


def segment_reduce(
    x: Tensor,
    name: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    given = lengths if offsets is None else offsets
    if (
        given is None
        or indices is not None
        or given.dim() != 1
        or axis
        or not x.is_floating_point()
    ):
        raise TypeError("only floats by a vector of lengths or offsets are served")
    if offsets is None:
        offsets = torch.nn.functional.pad(scans.cumsum(given, 0), (1, 0))
        # torch waits for the GPU here too.
        if not (unsafe or x.is_meta or ((given >= 0).all() & (offsets[-1] == len(x))).item()):
            raise ValueError("the lengths do not add up")
    return _reduced({"max": "amax", "min": "amin"}.get(name, name), x, 0, initial, offsets=offsets)


def index_reduce(
    in_place: bool,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    name: str = "sum",
    include_self: bool = True,
    alpha: float = 1,
) -> Tensor:
    (dim,) = wrap_axes([dim], x.dim())
    others = [(*each.shape[:dim], *each.shape[dim + 1 :]) for each in (x, source)]
    if source.dtype != x.dtype or not x.is_floating_point() or others[0] != others[1]:
        raise TypeError("only floats of one dtype and width are served")
    out = x if in_place else torch.empty_like(x, memory_format=torch.contiguous_format)
    needs_counts = name == "mean" or not include_self
    groups: dict[str, Any] = {"groups": index, "group_count": x.shape[dim]}
    groups = {"groups": Groups(index, x.shape[dim])} if needs_counts else groups
    wide = dtypes.working(x.dtype)
    result = _reduced("sum" if name == "mean" else name, source, dim, dtype=wide, **groups)
    combine = {"prod": torch.mul, "amax": torch.maximum, "amin": torch.minimum}.get(name)
    if not needs_counts:
        return (
            combine(x, result, out=out) if combine else torch.add(x, result, alpha=alpha, out=out)
        )
    counts = groups["groups"].offsets.diff().view(-1, *[1] * (x.dim() - 1 - dim))
    if name == "mean":
        result = (result + x) / (counts + 1) if include_self else result / counts
    return out.copy_(result if include_self else result.where(counts > 0, x))


def scatter_reduce(
    in_place: bool, x: Tensor, dim: int, index: Tensor, source: Tensor, *others: Any, **options: Any
) -> Tensor:
    """Of an index that is a vector, expanded."""
    (dim,) = wrap_axes([dim], x.dim())
    is_expanded = all(
        axis == dim or size == 1 or index.stride(axis) == 0 for axis, size in enumerate(index.shape)
    )
    if index.shape != source.shape or not is_expanded or not index.numel():
        raise TypeError("the index is not a vector, expanded to the source's shape")
    vector = index.as_strided((index.shape[dim],), (index.stride(dim),))
    return index_reduce(in_place, x, dim, vector, source, *others, **options)
