"""Every public function beside its like in torch, at three sizes that tuning has not seen."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tritensor as tt
from tritensor.tools.cases import ContractionCase, ReductionCase
from tritensor.tools.slice_cases import SCANS, Case, SliceCase

_SHAPES = {"4 KB": (7, 13, 11), "4 MB": (75, 130, 104), "400 MB": (330, 610, 500)}
_EXTENTS = {"4 KB": (3, 11, 13), "4 MB": (52, 84, 76), "400 MB": (2600, 132, 100)}
SIZES = tuple(_SHAPES)


def _nanvar(x: Tensor, dim: int) -> Tensor:
    squares = (x - x.nanmean(dim, keepdim=True)).square()
    return squares.nansum(dim) / ((~x.isnan()).sum(dim) - 1)


def _first_class(hidden: Tensor) -> Tensor:
    return hidden.new_zeros(hidden.shape[:-1], dtype=torch.int64)


_COMPOSED: dict[str, Callable[[Tensor, int], Any]] = {
    "nanprod": lambda x, dim: x.nan_to_num(1).prod(dim),
    "nanmax": lambda x, dim: x.nan_to_num(-math.inf).amax(dim),
    "nanmin": lambda x, dim: x.nan_to_num(math.inf).amin(dim),
    "nanargmax": lambda x, dim: x.nan_to_num(-math.inf).argmax(dim),
    "nanargmin": lambda x, dim: x.nan_to_num(math.inf).argmin(dim),
    "nanvar": _nanvar,
    "nanstd": lambda x, dim: _nanvar(x, dim).sqrt(),
    "reduce": lambda x, dim: (x.amin(dim), *torch.var_mean(x, dim)),
    "aminmax": lambda x, dim: (x.amin(dim), x.amax(dim)) if x.requires_grad else x.aminmax(dim=dim),
}
_CONTRACTIONS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "einsum": ("ibk,bjk->bij", lambda lib, a, b: lib.einsum("ibk,bjk->bij", a, b)),
    "matmul": ("bik,bkj->bij", lambda lib, a, b: lib.matmul(a, b)),
    "tensordot": ("bki,kj->bij", lambda lib, a, b: lib.tensordot(a, b, ([1], [0]))),
    "contract": (
        "bik,bjk->ij",
        lambda lib, a, b: (
            tt.contract(a, b, [(0, 0), (2, 2)]) if lib is tt else lib.tensordot(a, b, [[0, 2]] * 2)
        ),
    ),
}
_OTHERS = (
    "Groups",
    "Reducer",
    "accelerate",
    "autotune",
    "batch_invariant",
    "explain",
    "scan",
    "transpose",
)
_PAIRWISE: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "cdist": (tt.cdist, torch.cdist),
    "nearest": (lambda a, b: tt.nearest(a, b)[0], lambda a, b: torch.cdist(a, b).min(2)[0]),
    "linear_cross_entropy": (
        lambda a, b: tt.linear_cross_entropy(a, b[0], _first_class(a)),
        lambda a, b: torch.nn.functional.cross_entropy((a @ b[0].T).mT, _first_class(a)),
    ),
}
_NORMS = ("layer_norm", "rms_norm", "group_norm", "cross_entropy")
_SLICES = (*SCANS, "softmax", "log_softmax", "normalize", *_NORMS)
_LAST = (*_PAIRWISE, *_SLICES)
NAMES = [*(name for name in tt.__all__ if name not in (*_OTHERS, *_LAST)), *_LAST]


class Pair(NamedTuple):
    case: Case
    """Only for its inputs."""
    ours: Callable[..., Any]
    torchs: Callable[..., Any]


def has_derivative(name: str) -> bool:
    return "arg" not in name and name not in ("any", "all", "count_nonzero")


def pair(name: str, size: str) -> Pair:
    """Dtypes and axes take turns, so that each function meets both dtypes and all three axes."""
    turn = NAMES.index(name) + SIZES.index(size)
    if name in _PAIRWISE:  # torch has no distances in half types.
        sizes = tuple(zip("bijk", (*_EXTENTS[size], _EXTENTS[size][-1] + 4), strict=True))
        return Pair(
            ContractionCase(name, "", "bik,bjk->bij", sizes, torch.float32), *_PAIRWISE[name]
        )
    dtype, dim = (torch.float32, torch.bfloat16)[turn % 2], turn % 3
    first, *others = (_EXTENTS if name in _CONTRACTIONS else _SHAPES)[size]
    shape = (first * 4 // dtype.itemsize, *others)
    if name in _SLICES:
        along = SliceCase(name, "", name, shape, 2 if name in _NORMS else dim, dtype)
        if name == "normalize":  # A 2-norm's result would get no gradient from itself.
            both = tt.normalize, torch.nn.functional.normalize
            return Pair(along, *[functools.partial(each, p=1, dim=dim) for each in both])
        return Pair(along, along.call, along.call_torch)
    if name in _CONTRACTIONS:
        equation, function = _CONTRACTIONS[name]
        sizes = tuple(zip("bijk", (*shape, shape[-1] + 4), strict=True))
        case = ContractionCase(name, "", equation, sizes, dtype)
        return Pair(case, functools.partial(function, tt), functools.partial(function, torch))

    ours = getattr(tt, name)
    arguments = [("amin", "var", "mean")] if name == "reduce" else []
    torchs: Any = _COMPOSED.get(name) or getattr(torch.linalg if "norm" in name else torch, name)
    return Pair(
        ReductionCase(name, "", name.removeprefix("nan"), shape, (dim,), dtype),
        lambda x: ours(x, *arguments, dim=dim),
        lambda x: torchs(x, dim=dim),
    )
