"""Stand-ins for torch's softmaxes, normalisations and scans, and for their backward operators."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.api import normalisations
from tritensor.core import dtypes
from tritensor.ops.write_back.torchs import GradientsCall, MomentsCall, SoftmaxGradientCall
from tritensor.pytorch.routing import call

Optional = Tensor | None


def of_contiguous(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch's results are contiguous, while ours are laid out as the input is."""

    def checked(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        _require_alike(x)
        return function(x, *args, **kwargs)

    return checked


def _require_alike(x: Tensor, *others: Optional) -> None:
    """torch mixes dtypes in some of its kernels only."""
    if not (x.is_contiguous() and x.numel()):
        raise TypeError("the input is empty, or not contiguous")
    if any(other is not None and other.dtype != x.dtype for other in others):
        raise TypeError("the dtypes differ")


def softmax(name: str, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    _require_alike(x)
    if half_to_float and not (x.dtype == torch.float16 and (x.is_cuda or x.is_meta)):
        raise TypeError("torch widens only float16, and only on a GPU")
    return getattr(normalisations, name)(x, dim, torch.float32 if half_to_float else None)


def softmax_backward(name: str, g: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    _require_alike(y, g)
    if g.shape != y.shape or dtype not in (y.dtype, torch.float16):
        raise TypeError("the gradient is unlike the result")
    return call(SoftmaxGradientCall, (name, dim, dtype), (y, g), None)[0]


def _with_moments(
    name: str, shape: Any, eps: float | None, dtype: torch.dtype, x: Tensor, *others: Optional
) -> Sequence[Tensor]:
    _require_alike(x, *others)
    weight, bias = (*others, None)[:2]
    arguments = (name, shape, eps, weight is not None, bias is not None), dtype
    return call(MomentsCall, arguments, [t for t in (x, weight, bias) if t is not None], None)


def _gradients(
    first_axis: int,
    mask: Sequence[bool],
    g: Tensor,
    x: Tensor,
    weight: Optional,
    bias: Optional,
    *moments: Tensor,
) -> tuple[Optional, ...]:
    _require_alike(x, g, weight, bias)
    given = x, weight, bias
    inputs = [tensor for tensor in given if tensor is not None]
    wanted = tuple([w for w, t in zip(mask, given, strict=False) if t is not None])
    if g.shape != x.shape or not 0 < sum(wanted) == sum(mask):
        raise TypeError("the gradients do not match the inputs")
    arguments = first_axis, weight is not None, bias is not None, wanted
    found = iter(call(GradientsCall, arguments, [*inputs, *moments, g], None))
    return tuple([next(found) if is_wanted else None for is_wanted in mask])


def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> tuple[Tensor, ...]:
    return (*_with_moments("layer_norm", (*shape,), eps, dtypes.working(x.dtype), x, weight, bias),)


def layer_norm_backward(
    g: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    inverse: Tensor,
    weight: Optional,
    bias: Optional,
    mask: Sequence[bool],
) -> tuple[Optional, ...]:
    return _gradients(x.dim() - len(shape), mask, g, x, weight, bias, mean, inverse)


def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Optional, eps: float | None
) -> tuple[Tensor, ...]:
    return (*_with_moments("rms_norm", (*shape,), eps, dtypes.working(x.dtype), x, weight),)


def rms_norm_backward(
    g: Tensor,
    x: Tensor,
    shape: Sequence[int],
    inverse: Tensor,
    weight: Optional,
    mask: Sequence[bool],
) -> tuple[Optional, ...]:
    return _gradients(x.dim() - len(shape), mask, g, x, weight, None, inverse)


def _by_group(groups: int, sizes: Sequence[int], x: Tensor, *others: Optional) -> list[Any]:
    """Values as [batch, group, channel, position], and the others as [group, channel, 1]."""
    batch, channels, positions = sizes
    grouped = groups, channels // max(groups, 1)
    views = (None if other is None else other.view(*grouped, 1) for other in others)
    return [x.view(batch, *grouped, positions), *views]


def group_norm(x: Tensor, weight: Optional, bias: Optional, *numbers: Any) -> tuple[Tensor, ...]:
    *sizes, groups, eps = numbers
    _require_alike(x)
    y, *moments = _with_moments(
        "group_norm", 2, eps, x.dtype, *_by_group(groups, sizes, x, weight, bias)
    )
    return y.view(x.shape), *[moment.view(sizes[0], groups) for moment in moments]


def group_norm_backward(
    g: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Optional, *numbers: Any
) -> tuple[Optional, ...]:
    """The operator is not given the bias, so the weight stands for it."""
    *sizes, groups, mask = numbers
    _require_alike(x)
    values, weight = _by_group(groups, sizes, x, weight)
    moments = mean[..., None, None], inverse[..., None, None]
    found = _gradients(2, mask, g.view(values.shape), values, weight, weight, *moments)
    shapes = x.shape, (-1,), (-1,)
    return tuple(
        [t if t is None else t.view(shape) for t, shape in zip(found, shapes, strict=True)]
    )
