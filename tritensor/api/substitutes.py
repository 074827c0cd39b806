"""Which function of ours stands in for a call of torch's, giving torch's dtypes and strides."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from tritensor.api import contractions, payoff
from tritensor.api.reductions import extrema, spreads, sums
from tritensor.compat.torch_internals import has_transform
from tritensor.core import device as devices
from tritensor.core.operation import AUTOCAST_DTYPES
from tritensor.core.tensors import Layout, TensorSpec, layout_of, one_device, spec_of
from tritensor.engine import dispatch, explaining
from tritensor.ops.contract.equations import pairings
from tritensor.pytorch import autocast, context, invariance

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
    if kwargs.get("out") is not None or has_transform():
        return None
    try:
        described = _described(args), tuple(kwargs), _described(kwargs.values())
        is_cast = torch.is_autocast_enabled(autocast.KERNEL_DEVICE)
        cast = torch.get_autocast_dtype(autocast.KERNEL_DEVICE) if is_cast else None
        return _find(function, *described, is_invariant, cast, contractions.allows_tf32())
    except (TypeError, NotImplementedError):  # An argument that is not plain.
        return None


def _described(values: Iterable[Any]) -> tuple[tuple[Any, Any], ...]:
    """Each value's kind, and all that the choice depends on. To torch, 1, 1.0 and True differ."""
    described: list[tuple[Any, Any]] = []
    for value in values:
        kind = type(value)
        if kind in context.PLAIN_TYPES:
            is_recorded = value.requires_grad and torch.is_grad_enabled()
            described.append((Tensor, (spec_of(value), is_recorded)))
        elif isinstance(value, (list, tuple)):
            described.append((tuple, _described(value)))
        elif isinstance(value, Tensor):
            raise TypeError(f"a {kind.__name__} has ways of its own")
        else:
            described.append((kind, value))
    return tuple(described)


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
    tensors: list[tuple[TensorSpec, bool]] = []

    def on_meta(described: tuple[Any, ...], dtype: torch.dtype | None = None) -> tuple[Any, ...]:
        return tuple(stand_in(kind, value, dtype) for kind, value in described)

    def stand_in(kind: type, value: Any, dtype: torch.dtype | None) -> Any:
        if kind is not Tensor:
            return on_meta(value, dtype) if kind is tuple else value
        tensors.append(value)
        shape, strides, its_dtype, *_ = value[0]
        return torch.empty_strided(shape, strides, dtype=dtype or its_dtype, device="meta")

    try:
        kwargs = dict(zip(keywords, on_meta(values), strict=True))
        problems = explaining.problems_of(_substitute(name), on_meta(args), dict(kwargs))
        gpu = devices.describe(one_device(spec.device for spec, _ in tensors))
        is_recorded = any(has_grad for _, has_grad in tensors)
        if not problems or not (is_invariant or payoff.pays(name, problems, is_recorded, gpu)):
            return None
        ours = problems[-1].results
        # torch does not autocast meta tensors, so they come cast.
        is_cast = cast is not None and ours[0].dtype in AUTOCAST_DTYPES
        expected = function(*on_meta(args, ours[0].dtype if is_cast else None), **kwargs)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    theirs = [expected] if isinstance(expected, Tensor) else expected
    if [(each.shape, each.dtype) for each in theirs] != [(each.shape, each.dtype) for each in ours]:
        return None
    if name == "einsum":
        return _substitute(name, layout_of(expected.stride()))
    if not all(result.is_contiguous() for result in theirs):
        return None
    substitute, kind = _substitute(name), type(expected)
    return substitute if kind is Tensor else lambda args, kwargs: kind(substitute(args, kwargs))


def _substitute(name: str, layout: Layout | None = None) -> Substitute:
    if name == "einsum":
        return functools.partial(_einsum, layout)
    modules = (sums, extrema, spreads, contractions)
    function = _norm if name == "norm" else next(vars(m)[name] for m in modules if name in vars(m))
    return lambda args, kwargs: function(*args, **kwargs)


def _einsum(layout: Layout | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    text, operands = contractions.equation_and_operands(args)
    return contractions.run(pairings.of_einsum, text, operands, layout, **kwargs)


def _norm(input: Tensor, p: Any = 2, **options: Any) -> Tensor:
    if p == "nuc":
        raise ValueError("the nuclear norm is no reduction")
    return spreads.vector_norm(input, 2 if p in ("fro", None) else p, **options)
