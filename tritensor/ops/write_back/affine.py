"""Layer, group and RMS normalisation, which end with a weight and a bias."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from tritensor.ops.write_back.named import Named
from tritensor.reducers import formulas


def _divisor(spread: Tensor, eps: float) -> Tensor:
    """A square could overflow. torch also takes a negative eps."""
    if eps < 0:
        return (spread * spread + eps).sqrt()
    return torch.hypot(spread, torch.full_like(spread, math.sqrt(eps)))


def _centred(x: Tensor, centre: tuple[Tensor, ...]) -> Tensor:
    for part in centre:
        x = x - part
    return x


@dataclass(frozen=True)
class Affine(Named):
    """It reads the parts of the centre, and then the spread."""

    eps: float
    has_weight: bool
    has_bias: bool

    def __call__(self, x: Tensor, *others: Tensor) -> Tensor:
        (*centre, spread), others = others[: len(self.reads)], others[len(self.reads) :]
        result = formulas.over(_centred(x, (*centre,)), _divisor(spread, self.eps))
        result = result * others[0] if self.has_weight else result
        return result + others[-1] if self.has_bias else result

    @property
    def formulas(self) -> "AffineFormulas":
        return AffineFormulas(self.eps, self.has_weight, self.has_bias, len(self.reads) - 1)


@dataclass(frozen=True)
class Standardise(Affine):
    name, statistic, reads = "layer_norm", "std", (1, 2, 3)


@dataclass(frozen=True)
class RootMeanSquare(Affine):
    name, statistic = "rms_norm", "root mean square"


@dataclass(frozen=True)
class WithMoments:
    """A write-back's function that also gives any mean and the inverse divisor, as torch's do."""

    affine: Affine

    name, has_map = "a normalisation", False

    def __call__(self, x: Tensor, *values: Tensor) -> list[Tensor]:
        count = self.affine.has_weight + self.affine.has_bias
        *centre, spread = statistics = [values[count + i] for i in self.affine.reads]
        means = [centre[0] + centre[1]] if centre else []
        inverse = _divisor(spread, self.affine.eps).reciprocal()
        return [self.affine(x, *statistics, *values[:count]), *means, inverse]


@dataclass(frozen=True)
class AffineFormulas:
    """The gradients in closed form, which takes half the instructions of the chain rule.

    Its values are the input, any weight and bias, the centre's parts, the spread, the gradient.
    """

    eps: float | None
    """None if the spread comes as the inverse divisor."""
    has_weight: bool
    has_bias: bool
    centre_parts: int
    inputs: tuple[int, ...] = ()
    """Those whose gradients it gives. With none, it gives the summands."""

    name, has_map, has_derivative, is_indexed = "a normalisation's gradient", False, False, False

    @property
    def sum_count(self) -> int:
        return 1 + (self.centre_parts > 0)

    def summands(self) -> Self:
        return self

    def direct(self, inputs: tuple[int, ...]) -> Self:
        return replace(self, inputs=inputs)

    finished = direct

    def __call__(self, x: Tensor, *values: Tensor) -> list[Tensor]:
        first = self.has_weight + self.has_bias
        spread, g, *later = values[first + self.centre_parts :]
        inverse = spread if self.eps is None else _divisor(spread, self.eps).reciprocal()
        normalised = _centred(x, values[first : first + self.centre_parts]) * inverse
        weighted = g * values[0] if self.has_weight else g
        if not self.inputs:
            return [weighted * normalised, weighted][: self.sum_count]
        by_input = dict(enumerate([g * normalised] * self.has_weight + [g], 1))
        if 0 in self.inputs:
            sums, count = later[: self.sum_count], later[self.sum_count + 1]
            projection, *mean = (each * count.to(inverse.dtype).reciprocal() for each in sums)
            by_input[0] = _centred(weighted - normalised * projection, (*mean,)) * inverse
        return [by_input[i] for i in self.inputs]
