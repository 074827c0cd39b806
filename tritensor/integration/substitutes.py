"""Which function of ours stands in for a call of torch's, giving torch's dtypes and strides."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor import dispatch, explaining, operands
from tritensor.contraction import api as contractions
from tritensor.integration import autocast, invariance, payoff
from tritensor.operation import Layout, layout_of
from tritensor.reduction import api as reductions
from tritensor.runtime import device as devices

Substitute = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_REDUCTIONS = """sum mean prod amax amin aminmax max min argmax argmin any all count_nonzero
    var std var_mean std_mean logsumexp nansum nanmean""".split()  # noqa: SIM905

NAMES: dict[Callable[..., Any], str] = {
    **{getattr(torch, name): name for name in (*_REDUCTIONS, "einsum", "tensordot")},
    **{getattr(Tensor, name): name for name in _REDUCTIONS if hasattr(Tensor, name)},
    torch.special.logsumexp: "logsumexp",
    torch.linalg.vector_norm: "vector_norm",
    torch.norm: "norm",
    Tensor.norm: "norm",
}


def find(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Substitute | None:
    """None leaves the call to torch, which also raises its own errors."""
    is_invariant = invariance.setting.is_on
    if args and not is_invariant and payoff.is_plainly_too_small(NAMES[function], args[0]):
        return None
    if kwargs.get("out") is not None or torch._C._are_functorch_transforms_active():
        return None
    try:
        described = _described(args), tuple(kwargs), _described(tuple(kwargs.values()))
        is_cast = torch.is_autocast_enabled(autocast.KERNEL_DEVICE)
        cast = torch.get_autocast_dtype(autocast.KERNEL_DEVICE) if is_cast else None
        return _find(function, *described, is_invariant, cast, contractions.allows_tf32())
    except (TypeError, NotImplementedError):  # An argument that is not plain.
        return None


class _Tensor(NamedTuple):
    signature: operands.Signature
    is_recorded: bool


class _Constant(NamedTuple):
    kind: type  # 1, 1.0 and True are equal, but not to torch.
    value: Any


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):
        if type(value) not in (Tensor, torch.nn.Parameter):
            raise TypeError(f"a {type(value).__name__} has ways of its own")
        return _Tensor(operands.signature(value), value.requires_grad and torch.is_grad_enabled())
    if isinstance(value, list | tuple):
        return tuple([_described(item) for item in value])
    return _Constant(type(value), value)


@functools.lru_cache(dispatch.CACHED_CALLS)
def _find(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: tuple[str, ...],
    values: tuple[Any, ...],
    is_invariant: bool,
    cast: torch.dtype | None,
    allows_tf32: bool,
) -> Substitute | None:
    """Tries the call both ways on meta tensors. The last arguments are the settings in force."""
    name = NAMES[function]
    tensors: list[_Tensor] = []

    def on_meta(described: Any, dtype: torch.dtype | None = None) -> Any:
        if isinstance(described, _Constant):
            return described.value
        if not isinstance(described, _Tensor):
            return tuple(on_meta(item, dtype) for item in described)
        tensors.append(described)
        shape, strides, own_dtype, *_ = operands.spec(described.signature)
        return torch.empty_strided(shape, strides, dtype=dtype or own_dtype, device="meta")

    try:
        kwargs = dict(zip(keywords, on_meta(values), strict=True))
        problems = explaining.problems_of(_substitute(name), on_meta(args), dict(kwargs))
        devices.describe(operands.common_device([own.signature for own in tensors]))
        is_recorded = any(own.is_recorded for own in tensors)
        if not problems or not (is_invariant or payoff.pays(name, problems, is_recorded)):
            return None
        ours = problems[-1].results
        # torch does not autocast meta tensors, so they come cast.
        is_cast = cast is not None and ours[0].dtype in autocast.CAST_DTYPES
        expected = function(*on_meta(args, ours[0].dtype if is_cast else None), **kwargs)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    theirs = [expected] if isinstance(expected, Tensor) else expected
    if [(own.shape, own.dtype) for own in theirs] != [(own.shape, own.dtype) for own in ours]:
        return None
    if name == "einsum":
        return _substitute(name, layout_of(expected.stride()))
    if not all(own.is_contiguous() for own in theirs):
        return None
    substitute, kind = _substitute(name), type(expected)
    return substitute if kind is Tensor else lambda args, kwargs: kind(substitute(args, kwargs))


def _substitute(name: str, layout: Layout | None = None) -> Substitute:
    if name == "einsum":
        return functools.partial(contractions.einsum_into, layout)
    others = {"tensordot": contractions.tensordot, "norm": _norm}
    function: Any = others.get(name) or getattr(reductions, name)
    return lambda args, kwargs: function(*args, **kwargs)


def _norm(input: Tensor, p: Any = 2, **options: Any) -> Tensor:
    if p == "nuc":
        raise ValueError("the nuclear norm is no reduction")
    return reductions.vector_norm(input, 2 if p in ("fro", None) else p, **options)
