"""Times calls by the clock, as a user's loop sees them: the host's share is included."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

_LAP_MICROSECONDS, _ROUNDS = 3000, 5


@dataclass
class Inside:
    """A function to call inside a block, which a loop enters once, as a program would."""

    block: AbstractContextManager[Any]
    function: Callable[..., Any]

    def __call__(self, *inputs: Any) -> Any:
        with self.block:
            return self.function(*inputs)


def times(
    functions: Sequence[Callable[..., Any]],
    input_sets: Sequence[Sequence[Any]],
    wait: Callable[[Any], Any] = lambda result: torch.cuda.synchronize(),
    rounds: int = _ROUNDS,
) -> list[float]:
    """The median microseconds of a call, in loops that take turns and keep the GPU's queue full."""

    def lap(function: Callable[..., Any], calls: int) -> float:
        loop = function if isinstance(function, Inside) else Inside(nullcontext(), function)
        with loop.block:
            start = time.perf_counter()
            for inputs in itertools.islice(itertools.cycle(input_sets), calls):
                result = loop.function(*inputs)
            wait(result)
            return (time.perf_counter() - start) * 1e6 / calls

    counts = [
        int(_LAP_MICROSECONDS / min(lap(function, 1), lap(function, 2))) + 2
        for function in functions
    ]
    laps = [list(map(lap, functions, counts)) for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*laps, strict=True)]


def first_time(function: Callable[..., Any], input_sets: Sequence[Sequence[Any]]) -> float:
    """The median microseconds that the host takes for one call on each set of inputs."""
    laps = []
    for inputs in input_sets:
        start = time.perf_counter()
        function(*inputs)
        laps.append((time.perf_counter() - start) * 1e6)
    return statistics.median(laps)
