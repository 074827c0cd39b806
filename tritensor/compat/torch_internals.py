"""torch's private names."""

# mypy: disable-error-code="attr-defined"

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# Which modes and transforms are on. torch has no public queries for them.
has_dispatch_mode = torch._C._len_torch_dispatch_stack
has_function_mode = torch._C._is_torch_function_mode_enabled
has_transform = torch._C._are_functorch_transforms_active
has_autocast = torch._C._is_any_autocast_enabled  # The public form asks about one kind of device.

# What a tensor wraps, or lacks. Nor are there for these.
is_functional = torch._is_functional_tensor
is_batched = torch._C._functorch.is_batchedtensor
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
is_zero_tensor = Tensor._is_zerotensor

# Blocks that hide what is done inside from a layer of the dispatcher. None is public.
without_function_modes = torch._C.DisableTorchFunction
without_dispatch_modes = torch._C._DisableTorchDispatch
below_autograd = torch._C._AutoDispatchBelowAutograd

# Documented despite its underscore, and the only way to assert on symbolic sizes.
require = torch._check

# Likewise, and the only check of a tensor's values that does not wait for the GPU.
assert_on_device = torch._assert_async

# Makes a tensor with the sign bit that `Tensor.is_neg` reads. Only `conj().imag` does so publicly.
negated_view = Tensor._neg_view

# What Inductor's generated code calls. The public forms take three times as long.
empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # A CPU build lacks it.

_OUTERMOST_LEVEL = 1


def has_forward_mode() -> bool:
    """Whether a `dual_level` is open. The public way is to unpack every tensor."""
    return forward_ad._current_level >= 0


def likeness_test(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Whether other tensors have these ones' type, device, dtype, sizes, strides and flags, under
    the same modes, transforms and autocast. In Python, asking takes fifteen times as long."""
    guards = torch._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def put_in_front(operator: Any, function: Callable[..., Any]) -> None:
    """Make calls of an operator from Python go to `function(dispatch, *arguments)`.

    The way through the dispatcher and back to Python takes as long as a launch.
    """
    operator._op = functools.partial(function, operator._op)


def is_before_dispatch() -> bool:
    """Whether a tracer runs above autograd, as export's does. It is on no stack of modes."""
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def only_functionalizes() -> bool:
    """Whether `torch.func.functionalize` is the only transform."""
    kinds = {transform.key() for transform in torch._C._functorch.get_interpreter_stack()}
    return kinds == {torch._C._functorch.TransformType.Functionalize}


def untransformed_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` for use outside `torch.func`, without torch's Python on the way there and
    back, which takes as long as the rest."""
    function._backward_cls.apply = function.backward
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def without_dead_wrapper(tensor: Tensor) -> Tensor:
    """A tensor that outlived its transform, as the plain one that `Function.apply` would use."""
    return torch._C._functorch.unwrap_if_dead(tensor)


def with_forward_mode() -> Any:
    """A block that turns forward mode on again inside a `jvp` rule, where torch turns it off."""
    return forward_ad._set_fwd_grad_enabled(True)


def primal(tensor: Tensor) -> Tensor:
    """`unpack_dual` gives up where no level is open in Python, as under `torch.func.jvp`."""
    return torch._unpack_dual(tensor, 0)[0]


def from_legacy_batches(tensors: Sequence[Tensor]) -> list[Tensor]:
    """With the batch as a first axis. `is_grads_batched` uses a vmap with no public interface."""
    return [torch._remove_batch_dim(tensor, _OUTERMOST_LEVEL, 1, 0) for tensor in tensors]


def to_legacy_batches(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [torch._add_batch_dim(tensor, 0, _OUTERMOST_LEVEL) for tensor in tensors]


def arrived(tensor: Any) -> Tensor:
    """A collective's result is a private wrapper until it is waited for."""
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


def constant_when_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.assume_constant_result`, without the second that importing Dynamo takes."""
    function._dynamo_marked_constant = True
    return function


def autocast_widens(operator: str, device: str) -> bool:
    """Whether autocast has a rule for an operator that it would run in float32 if so.

    Versions of torch differ in that, and only the manual lists them.
    """
    key = f"Autocast{device.upper()}"
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)
