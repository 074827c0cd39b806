"""Times calls on the GPU, free of launch overhead and of help from the L2 cache."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.core.layout import ceil_div

ROTATED_BYTES = 200_000_000  # Four times an H100's L2.
_MAX_CALLS = 64

InputSets = Sequence[Sequence[Tensor]]


def set_count(inputs: Sequence[Tensor]) -> int:
    """How many sets of inputs like these it takes for L2 to have forgotten each."""
    size = sum(tensor.numel() * tensor.itemsize for tensor in inputs)
    return min(ceil_div(ROTATED_BYTES, max(size, 1)), _MAX_CALLS)


def rotation(make: Callable[[], Sequence[Tensor]]) -> InputSets:
    first = make()
    return [first, *(make() for _ in range(set_count(first) - 1))]


def device_times(
    functions: Sequence[Callable[..., Any]], input_sets: InputSets, rounds: int, microseconds: float
) -> list[float]:
    """The median microseconds that each function takes, given that all have been called before.

    Each is captured in a CUDA graph of enough calls to last about `microseconds`. The graphs take
    turns, so that a change of clock speed favours none.
    """
    stream, pool = _side_stream(torch.cuda.current_device()), torch.cuda.graph_pool_handle()
    stream.wait_stream(torch.cuda.current_stream())

    def capture(function: Callable[..., Any], calls: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            for inputs in itertools.islice(itertools.cycle(input_sets), calls):
                function(*inputs)
        finally:
            graph.capture_end()
        return graph

    with torch.cuda.stream(stream):
        sets = len(input_sets)
        probe = capture(functions[0], sets)
        laps = min(int(microseconds / _replay([probe], 1)[0]) + 1, _MAX_CALLS // sets)
        graphs = [capture(function, laps * sets) for function in functions]
        times = [time / (laps * sets) for time in _replay(graphs, rounds)]
    del probe, graphs
    torch.cuda.empty_cache()  # Nothing else can use the graphs' pool.
    return times


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for every stream that it meets."""
    return torch.cuda.Stream(device)


def _replay(graphs: Sequence[torch.cuda.CUDAGraph], rounds: int) -> list[float]:
    events = []
    for graph in [*graphs] * (1 + rounds):  # The first round uploads the graphs.
        graph.replay()
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
    events[-1].synchronize()
    times = [1000 * a.elapsed_time(b) for a, b in itertools.pairwise(events[len(graphs) - 1 :])]
    return [statistics.median(times[i :: len(graphs)]) for i in range(len(graphs))]
