"""Takes torch's operators apart into its primitives.

This is the tracer beneath `make_fx`, which itself patches `nn.Module` for all threads as it runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

Writer = Callable[[str, Sequence[Any], Callable[[], Any]], Any]
"""Gets an operator's name, its arguments and a way to run it. It returns None to decline."""


class Undecomposable(Exception):
    """Names the outermost operator."""


class Decomposer(TorchDispatchMode):
    def __init__(self, write: Writer) -> None:
        super().__init__()
        self._write = write

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Its threads never compile, and importing Dynamo takes a second.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        result = self._write(f"{op.namespace}.{name}", args, partial(op, *args, **kwargs))
        if result is not None:
            return result
        try:
            with self:
                result = decomposition_table.get(op, op.decompose)(*args, **kwargs)
        except Undecomposable:
            result = NotImplemented
        if result is NotImplemented:
            raise Undecomposable(name)
        return result
