"""Finds what ran last on tensors like these at the same addresses, in about a microsecond.

torch's allocator hands out the same addresses in every step of a program. An address settles a
tensor's alignment, and one test in C++ everything else that a prepared runner depends on.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled

from tritensor.compat.torch_internals import has_forward_mode, has_function_mode, likeness_test
from tritensor.engine import dispatch
from tritensor.engine.dispatch import interceptor
from tritensor.pytorch.context import PLAIN_TYPES

_MOST_CALLS = 2**13

_calls: OrderedDict[tuple[Any, ...] | None, tuple[Callable[..., bool], Any]] = OrderedDict()
dispatch.on_forgetting_plans(_calls.clear)


def find(purpose: Hashable, tensors: Sequence[Tensor]) -> Any:
    """What was remembered, or None."""
    found = _calls.get(_key(purpose, tensors))
    return found[1] if found and found[0](*tensors) else None


def remember(purpose: Hashable, tensors: Sequence[Tensor], runner: Any) -> None:
    """For plain tensors, where nothing watches."""
    if key := _key(purpose, tensors):
        _calls[key] = likeness_test(tensors), runner
    if len(_calls) > _MOST_CALLS:
        _calls.popitem(last=False)


def _key(purpose: Hashable, tensors: Sequence[Tensor]) -> tuple[Any, ...] | None:
    if has_function_mode() or has_forward_mode() or interceptor.get():
        return None
    key: tuple[Any, ...] = purpose, is_grad_enabled()
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES:
            return None
        try:
            key += tensor.data_ptr(), tensor.shape
        except RuntimeError:  # It has no memory of its own.
            return None
    return key
