"""The block inside which torch's own calls go through tritensor."""

import functools
from collections.abc import Callable
from typing import Any, Self

import torch

from tritensor.api.accelerating import overrides
from tritensor.api.accelerating.report import Report


class accelerate(Report):
    """A block or decorator in which torch's products and reductions use tritensor where that pays.

    It covers this thread's eager, TorchScript and compiled code, and the backward passes that start
    inside it. Results have torch's dtypes and strides. Print it for a report of what it took, what
    it left to torch, and why; `taken`, `left` and `rows` have the same as data.

    Args:
        wait: Whether a call waits for its kernels to compile. If not, torch runs it meanwhile, so
            no call stalls, but a run's last bits do not repeat.

    Example:
        >>> with tt.accelerate() as report:
        ...     model(batch).backward()
        >>> print(report)
    """

    def __init__(self, *, wait: bool = True) -> None:
        super().__init__()
        self.wait = wait

    def __enter__(self) -> Self:
        if not torch.compiler.is_compiling():  # A graph has no place for it.
            overrides.enter(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        if not torch.compiler.is_compiling():
            overrides.leave()

    def __call__[**P, T](self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def accelerated(*args: P.args, **kwargs: P.kwargs) -> T:
            if torch.compiler.is_compiling():  # Dynamo enters only the blocks that it has made.
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        return accelerated
