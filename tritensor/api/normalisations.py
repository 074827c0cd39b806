"""Softmax and the normalisations, along any axes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.reductions import spreads
from tritensor.api.reductions.common import MEANINGS, Dim, checked_dim
from tritensor.api.segments import Groups, Segments, call_by_segments
from tritensor.core import scalars
from tritensor.ops.write_back.call import AffineCall, NormalizeCall, SoftmaxCall
from tritensor.pytorch import dlpack
from tritensor.pytorch.execution import copy_into
from tritensor.pytorch.routing import call

_documented = with_arguments(
    MEANINGS
    | {
        "dim": "The axis or axes of a slice.",
        "normalized_shape": "The sizes of the last axes, which form a slice.",
        "num_groups": "Into how many groups the channels, which are axis 1, are divided.",
        "weight": "Multiplies the normalised values.",
        "bias": "Is added last.",
        "p": MEANINGS["ord"],
        "eps": "Keeps the divisor away from 0.",
    }
)


def _axes(dim: Dim) -> int | tuple[int, ...] | None:
    return dim if dim is None or type(dim) is int else checked_dim(dim, ())


def _softmax(
    name: str,
    input: Tensor,
    dim: Dim,
    dtype: torch.dtype | None,
    where: Tensor | None,
    out: Any,
    segments: Segments,
) -> Tensor:
    inputs = (input,) if where is None else (input, where)
    return call_by_segments(SoftmaxCall, (name, _axes(dim), dtype), inputs, out, segments)[0]


@_documented
def softmax(
    input: Tensor,
    dim: int | Sequence[int],
    dtype: torch.dtype | None = None,
    *,
    where: Tensor | None = None,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """As `torch.softmax`. Masked values give 0, even where a whole slice is masked.

    Example:
        >>> weights = tt.softmax(scores, -1, where=mask)
    """
    return _softmax("softmax", input, dim, dtype, where, out, (offsets, groups, group_count))


@_documented
def log_softmax(
    input: Tensor,
    dim: int | Sequence[int],
    dtype: torch.dtype | None = None,
    *,
    where: Tensor | None = None,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """As `torch.log_softmax`. Masked values give -inf."""
    return _softmax("log_softmax", input, dim, dtype, where, out, (offsets, groups, group_count))


@_documented
def normalize(
    input: Tensor, p: float = 2.0, dim: Dim = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`input / max(norm, eps)` for each slice, as `torch.nn.functional.normalize`."""
    order, least = scalars.number(p, "p"), scalars.number(eps, "eps")
    if (input := dlpack.as_tensor(input)).is_complex():
        norm = spreads.vector_norm(input, order, dim, keepdim=True)
        return torch.div(input, norm.clamp_min(least), out=out)
    return call(NormalizeCall, (order, _axes(dim), least), (input,), out)[0]


def _affine(
    name: str,
    shape: Any,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    out: Tensor | None,
) -> Tensor:
    inputs = [tensor for tensor in (input, weight, bias) if tensor is not None]
    least = None if eps is None else scalars.number(eps, "eps")
    return call(
        AffineCall, (name, shape, least, weight is not None, bias is not None), inputs, out
    )[0]


def _sizes(shape: int | Sequence[int]) -> tuple[int, ...]:
    return scalars.integers((shape,) if isinstance(shape, int) else shape, "normalized_shape")


@_documented
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`. A large mean costs no digits."""
    return _affine("layer_norm", _sizes(normalized_shape), input, weight, bias, eps, out)


@_documented
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.rms_norm`. By default, `eps` is that of float32 or float64."""
    return _affine("rms_norm", _sizes(normalized_shape), input, weight, None, eps, out)


@_documented
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.group_norm`, for an input of shape (batch, channels, ...)."""

    def by_group(tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        if (tensor := dlpack.as_tensor(tensor)).shape != (channels,):
            raise RuntimeError(
                f"weight and bias need one number for each of {channels} channels, got the shape "
                f"{(*tensor.shape,)}"
            )
        return tensor.view(*sizes, *[1] * (input.dim() - 2))

    input = dlpack.as_tensor(input)
    if input.dim() < 2 or num_groups <= 0 or input.shape[1] % num_groups or 0 in input.shape[1:]:
        raise RuntimeError(
            f"group_norm needs a shape (batch, channels, ...) whose channels divide into "
            f"{num_groups} groups that are not empty, got {(*input.shape,)}"
        )
    channels = input.shape[1]
    sizes = num_groups, channels // num_groups
    grouped = input.unflatten(1, sizes), by_group(weight), by_group(bias)
    result = _affine("group_norm", 2, *grouped, eps, None).flatten(1, 2)
    return result if out is None else copy_into([dlpack.as_writable(out)], [result])[0]
