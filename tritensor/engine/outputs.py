"""Refuses an `out=` that cannot be written safely."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritensor.core.problem import Problem
from tritensor.core.tensors import TensorSpec, spec_of

_OVERLAP_WORK: Any = 10_000  # NumPy takes any bound, though its stubs name only -1 and 0.


class OverlapError(ValueError, RuntimeError):
    """torch raises one or the other, by function and by version."""


def checked_specs(
    out: Sequence[Tensor], inputs: Sequence[Tensor], problem: Problem
) -> tuple[TensorSpec, ...]:
    """The specs that `out` will have once empty ones are resized."""
    check_fit(out, problem.results)
    count = len(problem.operands)
    for i, result in enumerate(out):
        _check_writable(result)
        # An epilogue reads each element just before it is written, so it may read `out` itself.
        extras = [other for other in inputs[count:] if not _is_same_view(result, other)]
        for other in (*out[:i], *inputs[:count], *extras):
            _check_disjoint(result, other)
    return tuple(map(_resized, map(spec_of, out), problem.results))


def _resized(given: TensorSpec, wanted: TensorSpec) -> TensorSpec:
    if given.shape == wanted.shape:
        return given
    dense = TensorSpec.dense(wanted.shape, given.dtype)
    return dense._replace(negated=given.negated, conjugated=given.conjugated, device=given.device)


def check_fit(out: Sequence[Tensor], results: Sequence[TensorSpec | Tensor]) -> None:
    if len(out) != len(results):
        raise TypeError(f"out= has {len(out)} tensors, but there are {len(results)} results")
    for tensor, result in zip(out, results, strict=True):
        if tensor.dtype != result.dtype:
            raise RuntimeError(f"out= has dtype {tensor.dtype}, but the result {result.dtype}")
        if tensor.shape != result.shape and tensor.numel():
            raise RuntimeError(
                f"out= has shape {tuple(tensor.shape)}, but the result {tuple(result.shape)}; "
                "only an empty out= is resized"
            )


def _check_writable(out: Tensor) -> None:
    if spec_of(out).lacks_memory and not out.is_meta:
        raise RuntimeError(f"out= of shape {tuple(out.shape)} has no memory")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("out= is an inference tensor, which only inference mode may change")
    if _overlaps_itself(out):
        raise RuntimeError(
            f"out= of shape {tuple(out.shape)} and strides {out.stride()} overlaps itself"
        )


def _check_disjoint(written: Tensor, other: Tensor) -> None:
    if _share_memory(written, other):
        raise OverlapError(
            f"out= of shape {tuple(written.shape)} overlaps another tensor of the call, "
            f"of shape {tuple(other.shape)}"
        )


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and spec_of(a) == spec_of(b)


def _overlaps_itself(tensor: Tensor) -> bool:
    """Whether some axis steps inside the span of the faster ones."""
    if tensor.is_contiguous():
        return False
    span = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= span:
            return True
        span += (size - 1) * stride
    return False


def _share_memory(a: Tensor, b: Tensor) -> bool:
    if a.is_meta or b.is_meta:
        return False
    first, second = a.untyped_storage(), b.untyped_storage()
    distance = second.data_ptr() - first.data_ptr()
    if not (-second.nbytes() < distance < first.nbytes() and a.numel() and b.numel()):
        return False
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: Tensor) -> np.ndarray:
    """An array over the tensor's addresses, for NumPy's exact overlap test. It is never read."""

    class View:
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "data": (tensor.data_ptr(), True),
            "typestr": f"|V{tensor.itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        }

    return np.asarray(View())
