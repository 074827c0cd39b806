"""Takes a contraction's `reduce=` and `semiring=` to a `FusedCall`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from tritensor.api.reductions.common import Dim, Out, Statistics, as_returned, checked_dim, wanted
from tritensor.ops.fuse.call import FusedCall
from tritensor.ops.fuse.semirings import SEMIRINGS
from tritensor.pytorch.routing import call

Semiring = Literal["max-plus", "min-plus", "max-times", "log"]


class Fusion(NamedTuple):
    semiring: str | None = None
    statistics: Statistics | None = None
    dim: Dim = None
    keepdim: bool = False
    where: Tensor | None = None
    dtype: torch.dtype | None = None
    """Of the values that are reduced, if it is not the product's."""
    order: float = 2
    """Of a distance."""
    is_exact: bool = False
    """Whether TF32 is ruled out, whatever torch's setting."""

    def run(self, contraction: tuple[Any, ...], inputs: Sequence[Tensor], out: Out) -> Any:
        reduction, masks = None, () if self.where is None else (self.where,)
        if self.statistics is not None:
            statistics = wanted(self.statistics)
            dim = None if self.dim is None else checked_dim(self.dim, statistics)
            reduction = statistics, dim, bool(self.keepdim), self.dtype, self.where is not None
        arguments = contraction, reduction, self.semiring, self.order
        results = call(FusedCall, arguments, (*inputs, *masks), out)
        return results[0] if self.statistics is None else as_returned(results, self.statistics)


def fusion(
    semiring: str | None, reduce: Statistics | None, dim: Dim, keepdim: bool, where: Tensor | None
) -> Fusion | None:
    """None for a plain contraction."""
    if reduce is None and (dim is not None or keepdim or where is not None):
        raise TypeError("dim=, keepdim= and where= say how to reduce a product: pass reduce= too")
    if semiring is None:
        return None if reduce is None else Fusion(None, reduce, dim, keepdim, where)
    if semiring not in SEMIRINGS:
        raise ValueError(f"unknown semiring {semiring!r}: expected one of {', '.join(SEMIRINGS)}")
    return Fusion(semiring, reduce, dim, keepdim, where)
