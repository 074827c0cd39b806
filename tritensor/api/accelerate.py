"""Sends torch's own reductions and contractions through tritensor."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Self, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from tritensor.api import substitutes
from tritensor.pytorch import checkpoints

P = ParamSpec("P")
T = TypeVar("T")

_block = checkpoints.Block("accelerate")


class accelerate(TorchFunctionMode):
    """A block or decorator in which torch's reductions, `einsum` and `tensordot` use tritensor.

    Results have torch's dtypes and strides. What tritensor does not serve, or would not speed up,
    is left to torch. `taken` and `left` count the calls of each function; print it for a summary.
    """

    def __init__(self) -> None:
        super().__init__()
        self.taken: Counter[str] = Counter()
        self.left: Counter[str] = Counter()

    def __enter__(self) -> Self:
        _block.enter()
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        _block.exit()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def accelerated(*args: P.args, **kwargs: P.kwargs) -> T:
            with self:
                return function(*args, **kwargs)

        return accelerated

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # A compiler fuses torch's reductions with their neighbours, which it cannot do for ours.
        if torch.compiler.is_compiling() or function not in substitutes.NAMES:
            return function(*args, **kwargs)
        name = substitutes.NAMES[function]
        substitute = substitutes.find(function, args, kwargs)
        if substitute is None:
            self.left[name] += 1
            return function(*args, **kwargs)
        self.taken[name] += 1
        _block.extend(self)
        return substitute(args, dict(kwargs))

    def __str__(self) -> str:
        names = sorted(self.taken | self.left)
        return "\n".join(
            f"{name}: {self.taken[name]} taken, {self.left[name]} left" for name in names
        )
