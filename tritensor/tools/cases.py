"""Workloads that can make their own inputs and check a result against a float64 reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.api.contractions import einsum
from tritensor.api.reductions.general import reduce
from tritensor.core import dtypes

Results = Tensor | Sequence[Tensor]


class Expectation(NamedTuple):
    """One result in float64, and the size against which its elements' errors are measured."""

    reference: Tensor
    scale: Tensor
    tolerance: Tensor

    def error(self, result: Tensor) -> float:
        errors = self._distance(result) / self.scale.clamp(min=1e-300)
        return errors.masked_fill(self._equals(result), 0).max().item()

    def admits(self, result: Tensor) -> bool:
        if result.shape != self.reference.shape:
            return False
        is_close = (self._distance(result) <= self.tolerance) & self.reference.isfinite()
        return bool((is_close | self._equals(result)).all())

    def _distance(self, result: Tensor) -> Tensor:
        return (result.to(self.reference.dtype) - self.reference).abs()

    def _equals(self, result: Tensor) -> Tensor:
        return (result == self.reference) | (result.isnan() & self.reference.isnan())


def as_tuple(results: Results) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def admits(expected: Sequence[Expectation], results: Results) -> bool:
    return all(one.admits(result) for one, result in zip(expected, as_tuple(results), strict=True))


def expect(reference: Tensor, scale: Tensor, relative: float, dtype: torch.dtype) -> Expectation:
    """Allows `relative` of the scale for the arithmetic, and one rounding to `dtype`."""
    if dtypes.is_integral(reference.dtype) or dtypes.is_integral(dtype):
        one = torch.ones((), device=reference.device)
        return Expectation(reference.double(), one, one * 0)
    limits = torch.finfo(dtype)
    rounding = limits.eps * (reference.abs() + limits.smallest_normal)
    return Expectation(reference, scale, relative * scale + rounding)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def laid_out(shape: Sequence[int], layout: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    def empty(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=device)

    match layout:
        case "contiguous":
            return empty(*shape)
        case "transposed":
            return empty(*reversed(shape)).permute(*reversed(range(len(shape))))
        case "channels_last":
            return empty(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
        case "sliced":
            return empty(*shape[:-1], 3 * shape[-1])[..., shape[-1] : 2 * shape[-1]]
    raise ValueError(f"unknown layout {layout!r}")


def fill(tensor: Tensor, op: str) -> Tensor:
    """Random values, but none that would let `any` or `all` stop early or `prod` overflow."""
    if tensor.is_meta:
        return tensor
    if op in ("any", "all"):
        return tensor.fill_(op == "all")
    if dtypes.is_integral(tensor.dtype):
        return tensor.random_(0, 2 if tensor.dtype == torch.bool else 100)
    return (
        tensor.log_normal_(0, 8 / math.sqrt(tensor.numel())) if op == "prod" else tensor.normal_()
    )


@dataclass(frozen=True)
class ReductionCase:
    name: str
    family: str
    op: str
    """A function's name, "norm" for the 2-norm, or several names joined by "+"."""
    shape: tuple[int, ...]
    dim: tuple[int, ...] | None
    dtype: torch.dtype
    layout: str = "contiguous"

    def inputs(self, device: torch.device) -> list[Tensor]:
        return [fill(laid_out(self.shape, self.layout, self.dtype, device), self.op)]

    def call(self, *inputs: Tensor) -> Results:
        names = self.op.replace("norm", "vector_norm").split("+")
        return reduce(inputs, names, self.dim)

    def call_torch(self, *inputs: Tensor) -> Results:
        (x,) = inputs
        return [self._torch_function(op)(x) for op in self.op.split("+")]

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        (x,) = inputs
        return [self._expect(op, _widen(x)) for op in self.op.split("+")]

    def _expect(self, op: str, wide: Tensor) -> Expectation:
        reference = self._torch_function(op)(wide)
        count = wide.numel() // reference.numel()
        scale = reference.abs() + (op == "logsumexp")
        if op in ("sum", "mean"):  # Random signs cancel, and so do the rounding errors.
            scale = torch.linalg.vector_norm(wide, dim=self.dim) / (count if op == "mean" else 1)
        roundings = 0 if op in ("amax", "amin") else 64 * (math.sqrt(count) if op == "prod" else 1)
        epsilon = torch.finfo(wide.dtype if wide.dtype == self.dtype else torch.float32).eps
        return expect(reference, scale, roundings * epsilon, self.dtype)

    def _torch_function(self, op: str) -> Callable[[Tensor], Tensor]:
        function: Any = torch.linalg.vector_norm if op == "norm" else getattr(torch, op)
        if self.dim is None and op != "logsumexp":
            return function
        dim = self.dim or tuple(range(len(self.shape)))
        return lambda x: function(x, dim=dim[0] if len(dim) == 1 else dim)


@dataclass(frozen=True)
class ContractionCase:
    name: str
    family: str
    equation: str
    sizes: tuple[tuple[str, int], ...]
    dtype: torch.dtype
    layouts: tuple[str, ...] = ()
    """Of the first operands; the others are contiguous."""
    contiguous_result: bool = False

    def shapes(self) -> list[tuple[int, ...]]:
        """Of the operands, then of the result."""
        sizes = dict(self.sizes)
        terms = self.equation.replace("->", ",").split(",")
        return [tuple(sizes[letter] for letter in term) for term in terms]

    def inputs(self, device: torch.device) -> list[Tensor]:
        layouts = iter(self.layouts)
        return [
            fill(laid_out(shape, next(layouts, "contiguous"), self.dtype, device), "einsum")
            for shape in self.shapes()[:-1]
        ]

    def call(self, *inputs: Tensor) -> Results:
        out = inputs[0].new_empty(self.shapes()[-1]) if self.contiguous_result else None
        return einsum(self.equation, *inputs, out=out)

    def call_torch(self, *inputs: Tensor) -> Results:
        result = torch.einsum(self.equation, *inputs)
        return result.contiguous() if self.contiguous_result else result

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        reference = torch.einsum(self.equation, *map(_widen, inputs))
        if dtypes.is_integral(self.dtype):
            return [expect(reference.long().to(self.dtype), reference, 0, self.dtype)]
        scale = torch.einsum(self.equation, *(_widen(tensor).abs() for tensor in inputs))
        relative = {2: 2.0**-18, 4: 2.0**-20, 8: 2.0**-48}[self.dtype.to_real().itemsize]
        relative += torch.finfo(self.dtype).eps * (len(inputs) - 2)  # Intermediates are rounded.
        return [expect(reference, scale, relative, self.dtype)]
