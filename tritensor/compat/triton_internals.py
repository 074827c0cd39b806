"""Triton's private names, and the fields of its functions and launchers."""

import copy
import functools
import inspect
import textwrap
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel
from triton.runtime import interpreter
from triton.runtime.jit import JITCallable

# What `triton.jit` and `triton.constexpr_function` make. They have no public base.
FUNCTION_TYPES = (JITCallable, interpreter.InterpretedFunction)


def source_of(function: Any) -> str:
    """As it was decorated, where Triton kept that, since the file may have changed."""
    if isinstance(function, JITCallable):
        return function.src
    return textwrap.dedent(inspect.getsource(function.fn))


def with_body(function: Any, body: FunctionType) -> Any:
    """A copy that reads the globals of `body`. Decorating that would read the file again."""
    if not isinstance(function, JITCallable):
        return interpreter.InterpretedFunction(body)
    function = copy.copy(function)
    function.fn, function.__globals__, function.used_global_vals = body, body.__globals__, {}
    return function


def rename(function: Any, digest: str) -> None:
    """Triton keys its disk cache by a function's `hash`, and a kernel's symbols by its name."""
    function.hash = digest
    function.__qualname__ = function.fn.__qualname__ = f"{function.fn.__name__}_{digest}"


def over_tuples(operation: Callable[..., tl.tuple]) -> Callable[..., tl.tuple]:
    """`tl.reduce` or `tl.associative_scan` with `combine(a, b, context)`.

    Only a builtin can come between those and their combiner.
    """

    @tl.core.builtin
    def with_context(
        parts: tl.tuple,
        axis: int,
        combine: triton.JITFunction,
        context: Any,
        _semantic: Any = None,
        _generator: Any = None,
    ) -> tl.tuple:
        def regroup(function: triton.JITFunction, flat: list[tl.tensor], kwargs: Any) -> tl.tuple:
            a, b = tl.tuple(flat[: len(parts)]), tl.tuple(flat[len(parts) :])
            return _generator.call_JitFunction(function, [a, b, tl.constexpr(context)], kwargs)

        generator = SimpleNamespace(call_JitFunction=regroup)
        return operation(parts, axis, combine, _semantic=_semantic, _generator=generator)

    return with_context


class OutOfRangeError(IndexError, RuntimeError):
    """What `require` raises in the interpreter."""


@tl.core.builtin
def _assert_on_gpu(condition: tl.tensor, message: tl.constexpr, _semantic: Any = None) -> None:
    """`tl.device_assert` needs debug mode, in which a user's assertions would see padding."""
    _semantic.builder.create_assert(condition.handle, message.value)


def _assert_in_interpreter(condition: tl.tensor, message: str) -> None:
    if not condition.handle.data.all():
        raise OutOfRangeError(getattr(message, "value", message))


require = _assert_in_interpreter if triton.knobs.runtime.interpret else _assert_on_gpu


def cause_of[E: BaseException](error: BaseException, kind: type[E]) -> E:
    """Triton wraps an exception once for each function that it leaves. Any other is raised."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, kind):
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        raise error
    return cause


def load_binary(kernel: CompiledKernel) -> None:
    """Triton does so on the first access to the launcher."""
    kernel.run  # noqa: B018


def build_launcher(kernel: CompiledKernel) -> None:
    """Into the disk cache, and without the CUDA context that loading the kernel would start."""
    triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)


def entry_point(kernel: CompiledKernel) -> tuple[Callable[..., None], tuple[Any, ...], bool]:
    """A function of (*grid, stream, *header, *arguments), the header, and whether the arguments
    go in one tuple instead.

    Triton's wrapper takes a microsecond to find that these kernels need no memory from it.
    """
    wrapper = kernel.run
    header: tuple[Any, ...] = kernel.packed_metadata, None, None, None
    if triton.__version__.startswith("3.6."):
        header = False, wrapper.launch_pdl, None, None, *header
        return wrapper.launch, (kernel.function, *header), False
    if triton.__version__.startswith(("3.8.", "3.9.")):
        types = wrapper.arg_annotations, wrapper.kernel_signature
        header = False, wrapper.launch_pdl, *header, None, None, *types
        return wrapper.launch, (kernel.function, *header), True
    return wrapper, (kernel.function, *header), False


def interpreted_scalar(data: np.ndarray, type_name: str) -> tl.tensor:
    """With the given type, where the interpreter would guess one from the number's size."""
    dtype = tl.str_to_ty(type_name, None)
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def interpreted(function: Callable[..., Any]) -> Callable[..., tl.tensor]:
    """A function of torch's tensors, as one of the interpreter's."""

    def on_tiles(*tiles: tl.tensor) -> tl.tensor:
        whole = functools.reduce(lambda a, b: tl.broadcast(a, b)[0], tiles)
        data = function(*[torch.tensor(tile.handle.data) for tile in tiles]).numpy()
        return tl.tensor(interpreter.TensorHandle(data, whole.dtype), whole.type)

    return on_tiles


def _patch_tensor(tensor: type, scope: Any) -> None:
    """Triton 3.6 takes a loop's bounds by `int()` of arrays, which NumPy refuses from 2.4 on."""
    _tritons_patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


if triton.knobs.runtime.interpret and triton.__version__.startswith("3.6."):
    _tritons_patch, interpreter._patch_lang_tensor = interpreter._patch_lang_tensor, _patch_tensor
