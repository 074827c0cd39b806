"""Runs a function on tensors without data, and writes what torch does as a Triton function."""

import functools
import hashlib
import linecache
import threading
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.compat.decomposing import Decomposer, Undecomposable
from tritensor.core import dtypes
from tritensor.jit.elements import Element
from tritensor.jit.returns import returned_dtypes
from tritensor.jit.tracing import primitives

_SHAPE = (2,)  # With no axes, a tensor would not count in torch's choice of a result's dtype.
_COPIES = {"alias", "broadcast_in_dim", "clone", "detach", "expand", "view", "view_of"}
_FILLS = {"fill": 1, "full": 1, "full_like": 1, "new_full": 2, "scalar_tensor": 0}
"""Where the number stands among each one's arguments."""
_ZEROS = {"_efficientzerotensor", "empty", "empty_permuted", "empty_strided"}
_SHORT_POWERS = (0, 1, 2, 3, 4)


class Lowered(NamedTuple):
    function: triton.JITFunction
    dtype: torch.dtype
    """Of its result, or the common one of several."""


@functools.lru_cache(4096)
def lower(function: Any, inputs: tuple[torch.dtype, ...]) -> Lowered:
    """`function` is hashable and has a `name`. It sees half types and float8 as float32."""
    with ThreadPool(1) as pool:  # A new thread is under none of the caller's modes or transforms.
        return pool.apply(_lower, (function, inputs))


def as_jit(function: Any, inputs: tuple[torch.dtype, ...]) -> triton.JITFunction:
    is_jit = isinstance(function, triton.KernelInterface)
    return function if is_jit else lower(function, inputs).function


def is_lowering() -> bool:
    return hasattr(_thread, "writer")


def call_jit(
    function: triton.JITFunction,
    arguments: Sequence[Tensor | tuple[Tensor, ...]],
    dtype: torch.dtype | None = None,
    position: int | None = None,
) -> Tensor:
    """While lowering: its result on tiles of one shape, or the one at `position` of several."""
    if dtype is None:
        given = (dtypes.working(tensor.dtype) for tensor in arguments if isinstance(tensor, Tensor))
        dtype = returned_dtypes(function, tuple(given))[0]
    return _thread.writer.call_jit(function, arguments, dtype, position)


_thread = threading.local()


def _lower(function: Any, inputs: tuple[torch.dtype, ...]) -> Lowered:
    writer = _thread.writer = _Writer(function.name)
    tensors = [writer.parameter(dtype) for dtype in inputs]
    try:
        with Decomposer(writer.write):
            results = function(*tensors)
    except Undecomposable as error:
        raise NotImplementedError(
            f"{function.name} uses {error}, which tritensor cannot run element by element"
        ) from None
    if isinstance(results, Tensor):
        returned = f"of_one_shape(({writer.working(results)}, {writer.parameters[0]}))[0]"
        return Lowered(writer.finish(returned), results.dtype)
    if not isinstance(results, list):
        raise TypeError(f"{function.name} must return one tensor")
    returned = f"({', '.join(map(writer.working, results))},)"
    return Lowered(writer.finish(returned), dtypes.promote(*[each.dtype for each in results]))


class _Writer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.parameters: list[str] = []
        self._lines: list[str] = []
        self._scope: dict[str, Any] = dict(primitives.SCOPE)
        self._variables: dict[torch.UntypedStorage, str] = {}
        """By storage, since autograd hands out other tensors for those that it has saved."""

    def parameter(self, dtype: torch.dtype) -> Tensor:
        if dtype.is_complex:
            raise NotImplementedError(f"{self.name} gets {dtype}, which needs @triton.jit")
        self.parameters.append(name := f"input_{len(self.parameters)}")
        seen = dtypes.working(dtype) if dtype.is_floating_point else dtype
        return self._assign(_new(seen), f"{name} != 0" if dtype == torch.bool else name)

    def write(self, operator: str, args: Sequence[Any], run: Callable[[], Any]) -> Tensor | None:
        """The result of a primitive, or None for an operator that torch must take apart."""
        space, name = operator.split(".")
        if operator in ("aten.copy_", "prims.copy_to"):
            return self._assign(args[0], self._cast(args[1], args[0].dtype))
        if space != "prims" and name not in (*_COPIES, *_FILLS, *_ZEROS):
            return None
        result = run()
        is_plain = isinstance(result, Tensor) and not result.is_complex()
        text = self._text(name, args, result) if is_plain and result.shape in ((), _SHAPE) else None
        if text is None:
            raise Undecomposable(name)
        return self._assign(result, text)

    def call_jit(
        self, function: Any, arguments: Sequence[Any], dtype: torch.dtype, position: int | None
    ) -> Tensor:
        def spell(argument: Any) -> str:
            if isinstance(argument, tuple):
                return f"({', '.join(map(spell, argument))},)"
            tiles.append(self.working(argument))
            return f"tiles_{number}[{len(tiles) - 1}]"

        tiles: list[str] = []
        number, callee = (
            len(self._lines),
            self._global(function.fn.__qualname__.rpartition(".")[2], function),
        )
        call = f"{callee}({', '.join(map(spell, arguments))})"
        call += "" if position is None else f"[{position}]"
        self._lines.append(f"tiles_{number} = of_one_shape(({', '.join(tiles)},))")
        # The product makes a tensor of a constant.
        text = f"convert({self._constant(1, dtype)} * {call}, {self._element(dtype)})"
        return self._assign(_new(dtype), text)

    def working(self, tensor: Tensor) -> str:
        """Its value as kernels pass it."""
        variable = self._variables[_storage(tensor)]
        return f"{variable}.to(tl.int32)" if tensor.dtype == torch.bool else variable

    def finish(self, returned: str) -> triton.JITFunction:
        body = "".join(f"    {line}\n" for line in [*self._lines, f"return {returned}"])
        text = f"({', '.join(self.parameters)}):\n{body}"
        # Triton tells functions apart by name, and reads their source as if from a file.
        name = f"traced_{hashlib.sha256(text.encode()).hexdigest()[:20]}"
        source, file = f"def {name}{text}", f"<{name}>"
        linecache.cache[file] = len(source), None, source.splitlines(True), file
        self._scope["__name__"] = __name__
        exec(compile(source, file, "exec"), self._scope)
        return triton.jit(self._scope[name])

    def _text(self, name: str, args: Sequence[Any], result: Tensor) -> str | None:
        if name in _COPIES:
            return self._operand(args[0], result.dtype) if args[0].dtype == result.dtype else None
        if name in _FILLS or name in _ZEROS:
            return self._operand(args[_FILLS[name]] if name in _FILLS else 0, result.dtype)
        if name == "convert_element_type":
            return self._cast(args[0], result.dtype)
        dtype = [tensor.dtype for tensor in (result, *args) if isinstance(tensor, Tensor)][-1]
        template = primitives.template(name, dtype)
        if name == "pow" and not isinstance(args[1], Tensor) and args[1] in _SHORT_POWERS:
            template = " * ".join([self._constant(1, dtype), *["{0}"] * int(args[1])])
        if template is None:
            return None
        operands = [self._operand(arg, dtype) for arg in args]
        return self._rounded(template.format(*operands, all=", ".join(operands)), result.dtype)

    def _cast(self, tensor: Tensor, dtype: torch.dtype) -> str:
        if dtype == torch.bool:
            return f"{self.working(tensor)} != 0"
        return f"convert({self.working(tensor)}, {self._element(dtype)})"

    def _rounded(self, text: str, dtype: torch.dtype) -> str:
        is_exact = dtype in (torch.bool, dtypes.working(dtype))
        return text if is_exact else f"convert({text}, {self._element(dtype)})"

    def _operand(self, value: Any, dtype: torch.dtype) -> str:
        if isinstance(value, Tensor):
            return self._variables[_storage(value)]
        return self._constant(value, dtype)

    def _assign(self, tensor: Tensor, text: str) -> Tensor:
        variable = self._variables[_storage(tensor)] = f"value_{len(self._lines)}"
        self._lines.append(f"{variable} = {text}")
        return tensor

    def _constant(self, number: float, dtype: torch.dtype) -> str:
        """A float goes by its bits, since Triton's literals lose digits and the sign of zero."""
        if dtype == torch.bool:
            return f"tl.full((), {int(bool(number))}, tl.int1)"
        wide = dtypes.working(dtype)
        if dtypes.is_integral(dtype):
            return f"tl.full((), {int(number)}, tl.int64).to(tl.{dtypes.name(wide)})"
        with np.errstate(over="ignore"):
            bits = np.array(number, dtypes.name(wide)).view(f"i{wide.itemsize}")
        integer = f"tl.full((), {bits}, tl.int{8 * wide.itemsize})"
        return f"{integer}.to(tl.{dtypes.name(wide)}, bitcast=True)"

    def _element(self, dtype: torch.dtype) -> str:
        name = self._global(dtypes.name(dtype).upper(), tl.constexpr(Element(dtype)))
        return f"static({name})"

    def _global(self, name: str, value: Any) -> str:
        self._scope[name] = value
        return name


def _new(dtype: torch.dtype) -> Tensor:
    return torch.empty(_SHAPE, dtype=dtype, device="meta")


def _storage(tensor: Tensor) -> torch.UntypedStorage:
    """While a derivative is differentiated, `torch.func` wraps each tensor."""
    return torch.func.debug_unwrap(tensor).untyped_storage()
