"""Softmax and `normalize`: each one's statistic, and its function in plain torch."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from tritensor.reducers import formulas


class Named:
    name: ClassVar[str]
    statistic: ClassVar[str]
    reads: ClassVar[tuple[int, ...]] = (0,)
    """Among the statistic's result and those that it saves."""
    constants: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True)
class Softmax(Named):
    name, statistic, reads = "softmax", "logsumexp", (1, 2)

    def __call__(self, x: Tensor, peak: Tensor, total: Tensor, *mask: Tensor) -> Tensor:
        # As in torch, an infinite peak makes the whole slice NaN.
        result = (x - peak).exp() * (total + (peak - peak)).reciprocal()
        return result.where(mask[0].bool(), 0) if mask else result


@dataclass(frozen=True)
class LogSoftmax(Named):
    """The value comes from the peak and the sum, which keep their digits, and the derivative from
    the logsumexp."""

    name, statistic, reads, constants = "log_softmax", "logsumexp", (0, 1, 2), (2,)

    def __call__(
        self, x: Tensor, logsumexp: Tensor, peak: Tensor, total: Tensor, *mask: Tensor
    ) -> Tensor:
        result = x - peak - (total.detach().log() + (logsumexp - logsumexp.detach()))
        return result.where(mask[0].bool(), -math.inf) if mask else result


@dataclass(frozen=True)
class Summand:
    """From a result, and its gradient or tangent."""

    is_weighted: bool

    name = "a derivative's summand"

    def __call__(self, y: Tensor, g: Tensor) -> Tensor:
        return y * g if self.is_weighted else g


@dataclass(frozen=True)
class SoftmaxDerivative(Named):
    name, statistic, summand = "the derivative of softmax", "sum", Summand(True)

    def __call__(self, _: Tensor, total: Tensor, y: Tensor, g: Tensor, *mask: Tensor) -> Tensor:
        result = y * (g - total)
        return result.where(mask[0].bool(), 0) if mask else result


@dataclass(frozen=True)
class LogSoftmaxGradient(Named):
    """From its rounded result, as torch finds it."""

    name, statistic, summand = "the gradient of log_softmax", "sum", Summand(False)

    def __call__(self, _: Tensor, total: Tensor, y: Tensor, g: Tensor) -> Tensor:
        return g - y.exp() * total


@dataclass(frozen=True)
class Normalize(Named):
    eps: float

    name, statistic = "normalize", "vector_norm"

    def __call__(self, x: Tensor, norm: Tensor) -> Tensor:
        return formulas.over(x, norm.clamp_min(self.eps))
