"""Kernels in front of torch's own, in its dispatcher."""

# mypy: disable-error-code="attr-defined"

import functools
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

Kernel = Callable[..., Any]

set_grad_enabled = torch._C._set_grad_enabled  # The public class takes ten times as long.
backward_pass = torch._C._current_graph_task_id  # Of this thread, or -1. It has no public form.

_frames = torch._C._dynamo.eval_frame
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(*[_frames._FrameAction.SKIP] * 2)


class Overrides:
    """`torch.library.Library` cannot be undone, nor override a kernel of another such library."""

    def __init__(self) -> None:
        self._library: Any = torch._C._dispatch_library("IMPL", "aten", "", __file__, 0)
        self._kernels: list[Any] = []
        self._former: deque[list[Any]] = deque(maxlen=16)
        """Another thread may be waiting for Python's lock inside a kernel that is taken out."""

    def __bool__(self) -> bool:
        return bool(self._kernels)

    def add(self, overload: str, key: str, in_front_of: Callable[[Kernel], Kernel]) -> None:
        """`in_front_of` makes the new kernel from the present one."""
        name, keys = f"aten::{overload}", torch.DispatchKeySet(getattr(torch.DispatchKey, key))
        present = torch.library.get_kernel(name, key)
        kernel = in_front_of(functools.partial(present.call_boxed, keys))
        # After a graph break, Dynamo would trace it. `torch.compiler.disable` costs every call.
        _frames.set_code_exec_strategy(kernel.__code__, _SKIP_WITH_CALLEES)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            self._library.impl(overload, key, kernel, False)
        self._kernels.append(torch.library.get_kernel(name, key))

    def clear(self) -> None:
        if self._kernels:
            self._library.reset()
            self._former.append(self._kernels)
            self._kernels = []
