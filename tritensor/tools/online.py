"""Tunes the calls that a program makes, on its own data."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tritensor.core import device as devices
from tritensor.core import dtypes
from tritensor.core.problem import Problem
from tritensor.core.tensors import one_device, spec_of
from tritensor.engine import dispatch, store
from tritensor.tools import timing, trials


@contextlib.contextmanager
def autotune() -> Iterator[None]:
    """Measure the candidates for each new size bucket met here, and remember the winners.

    Winners go to the user's tuning cache, and serve later calls and later processes. Nothing is
    measured in the interpreter, or while a CUDA graph is being captured.

    Example:
        >>> with tt.autotune():
        ...     tt.sum(x, 0)
    """
    with dispatch.intercepting(_tune):
        yield


def _tune(problem: Problem, inputs: Sequence[Tensor]) -> None:
    device = one_device(tensor.device for tensor in inputs)
    if device.type != "cuda" or not all(t.numel() and t.data_ptr() for t in inputs):
        return
    gpu = devices.describe(device)
    if problem.is_invariant or (key := problem.key(gpu)) is None:  # Its plan would use no winner.
        return
    with torch.cuda.device(device), torch.no_grad():
        if store.is_cached(gpu.name, key) or torch.cuda.is_current_stream_capturing():
            return
        copies = [_copies(inputs) for _ in range(timing.set_count(inputs) - 1)]
        plans = trials.candidate_plans(problem, gpu)
        results = trials.run_trials(plans, [inputs, *copies], _Agreement())
    store.remember(gpu.name, key, trials.winner(results))
    dispatch.forget_plans()


def _copies(inputs: Sequence[Tensor]) -> list[Tensor]:
    copies = []
    for tensor in inputs:
        spec = spec_of(tensor)
        copies.append(trials.allocate_like(spec, tensor.device))
        copies[-1].as_strided([spec.extent], [1]).copy_(tensor.as_strided([spec.extent], [1]))
    return copies


class _Agreement:
    """A user's reducer has no reference, so each candidate must agree with the first."""

    def __init__(self) -> None:
        self.first: Sequence[Tensor] = ()

    def __call__(self, results: Sequence[Tensor]) -> bool:
        self.first = self.first or results
        return all(map(_agree, self.first, results))


def _agree(expected: Tensor, result: Tensor) -> bool:
    if dtypes.is_integral(expected.dtype):
        return torch.equal(expected, result)
    precision = max(4 * torch.finfo(expected.dtype).eps, 1e-4)
    expected, result = (tensor.to(dtypes.working(tensor.dtype)) for tensor in (expected, result))
    largest = expected.abs().nan_to_num(posinf=0).max().item()
    return torch.allclose(result, expected, precision, precision * largest, equal_nan=True)
