"""Scans, softmaxes and normalisations as workloads, like those of `cases`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tritensor.api import losses, normalisations, scans
from tritensor.core import dtypes
from tritensor.ops.write_back.torchs import GradientsCall
from tritensor.pytorch.routing import call
from tritensor.tools import cases
from tritensor.tools.cases import Expectation, Results

SCANS = ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin", "linear_recurrence")

_GROUPS = 32
_ROUNDINGS = 64


def by_doubling(a: Tensor, b: Tensor, dim: int) -> Tensor:
    """A linear recurrence in plain torch."""
    length = b.shape[dim]
    for distance in (1 << n for n in range((length - 1).bit_length())):
        (a0, a1), (b0, b1) = (t.split((distance, length - distance), dim) for t in (a, b))
        b = torch.cat((b0, torch.addcmul(b1, a1, b.narrow(dim, 0, length - distance))), dim)
        a = torch.cat((a0, a1 * a.narrow(dim, 0, length - distance)), dim)
    return b


@dataclass(frozen=True)
class SliceCase:
    name: str
    family: str
    op: str
    shape: tuple[int, ...]
    dim: int
    """Layer and RMS normalisation take all axes from this one on."""
    dtype: torch.dtype
    layout: str = "contiguous"

    def inputs(self, device: torch.device) -> list[Tensor]:
        def filled(shape: tuple[int, ...], layout: str = "contiguous") -> Tensor:
            tensor = cases.laid_out(shape, layout, self.dtype, device)
            return cases.fill(tensor, self.op.removeprefix("cum"))

        x = filled(self.shape, self.layout)
        match self.op:
            case "linear_recurrence":
                return [filled(self.shape, self.layout).sigmoid_(), x]
            case "cross_entropy":
                return [x, torch.randint(x.shape[1], x.select(1, 0).shape, device=device)]
            case "group_norm":
                return [x, filled(self.shape[1:2]), filled(self.shape[1:2])]
        parameters = {"layer_norm": 2, "rms_norm": 1}.get(self.op, 0)
        return [x, *[filled(self.shape[self.dim :]) for _ in range(parameters)]]

    def call(self, *inputs: Tensor) -> Results:
        module = next(each for each in (scans, normalisations, losses) if hasattr(each, self.op))
        return self._applied(getattr(module, self.op), *inputs)

    def call_torch(self, *inputs: Tensor) -> Results:
        function = getattr(torch if self.op in SCANS else F, self.op, by_doubling)
        return self._applied(function, *inputs)

    def _applied(self, function: Callable[..., Any], x: Tensor, *others: Tensor) -> Results:
        match self.op:
            case "layer_norm" | "rms_norm":
                return function(x, self.shape[self.dim :], *others, eps=1e-5)
            case "group_norm":
                return function(x, math.gcd(_GROUPS, self.shape[1]), *others)
            case "cross_entropy":
                return function(x, *others)
        return function(x, *others, dim=self.dim)

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        references = cases.as_tuple(SliceCase.call_torch(self, *wide))
        scale, roundings = references[0].abs(), _ROUNDINGS
        if self.op == "cumsum":  # Random signs cancel, and so do the rounding errors.
            scale = wide[0].double().square().cumsum(self.dim).sqrt()
        elif self.op == "cumprod":
            roundings *= math.isqrt(self.shape[self.dim])
        elif self.op == "linear_recurrence":
            scale = by_doubling(wide[0], wide[1].abs(), self.dim)
        elif self.op not in ("softmax", "normalize", "rms_norm"):
            scale = scale + 1
        return [self.expectation(each, scale, roundings) for each in references]

    def expectation(self, reference: Tensor, scale: Tensor, roundings: float) -> Expectation:
        is_wide = self.dtype == torch.float64
        relative = roundings * torch.finfo(torch.float64 if is_wide else torch.float32).eps
        return cases.expect(reference, scale, relative, self.dtype)


@dataclass(frozen=True)
class WeightGradientCase(SliceCase):
    """The one kernel of `rms_norm`'s backward pass."""

    def inputs(self, device: torch.device) -> list[Tensor]:
        x, weight = super().inputs(device)
        inverse = x.to(dtypes.working(x.dtype)).square().mean(-1, True).add(1e-5).rsqrt()
        return [x, weight, inverse, super().inputs(device)[0]]

    def call(self, *inputs: Tensor) -> Results:
        return call(GradientsCall, (self.dim, True, False, (True, True)), inputs, None)

    def call_torch(self, *inputs: Tensor) -> Results:
        x, weight, _, gradient = inputs
        return torch.func.vjp(functools.partial(SliceCase.call_torch, self), x, weight)[1](gradient)

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        references = self.call_torch(*map(Tensor.double, inputs))
        return [self.expectation(each, each.abs().max(), _ROUNDINGS) for each in references]


Case = cases.ReductionCase | cases.ContractionCase | SliceCase
