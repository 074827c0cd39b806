"""Searches for the order in which to contract several operands.

A path is opt_einsum's: for each step, the positions of its operands among those that are left.
The step's result joins them at the end.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import opt_einsum
from opt_einsum.paths import DynamicProgramming

from tritensor.core import scalars

Sizes = dict[int, int]
"""An operand's labels, without those of size 1."""

Path = tuple[tuple[int, ...], ...]

type Optimize = str | bool | Sequence[Sequence[int]] | Callable[..., Any] | None

StepTime = Callable[[Sequence[Sizes], Sizes], float]
"""From a step's operands and its result."""

# An exact search takes about three times as long for each further operand.
_MOST_SEARCHED = 7
# The products that take as long as storing an intermediate's element and reading it again.
_BALANCES = (16, 256)


def checked(optimize: Optimize) -> Any:
    """In a form that a cache can hold."""
    if not isinstance(optimize, list | tuple):
        return optimize
    steps = [step for step in optimize if step != "einsum_path"]  # NumPy's paths start so.
    if not all(isinstance(step, list | tuple) for step in steps):
        raise TypeError(f"a path must be a sequence of tuples of positions, got {optimize}")
    return tuple([scalars.integers(step, "a step of a path") for step in steps])


def requested(optimize: Any, operands: Sequence[Sizes], output: Sizes) -> Path:
    """The path that a user's `optimize=` stands for."""
    if optimize is False:
        return (tuple(range(len(operands))),)
    if not isinstance(optimize, str | tuple) and not callable(optimize):
        raise TypeError(f"optimize must be a name, a path or an optimiser, got {optimize!r}")
    try:
        path = optimize if isinstance(optimize, tuple) else _search(optimize, operands, output)
    except KeyError as error:
        raise ValueError(f"optimize={optimize!r}: {error.args[0]}") from None
    left = len(operands)
    for step in path:
        if not step or len(set(step)) < len(step) or not all(0 <= i < left for i in step):
            raise ValueError(f"step {step} of the path {path} is no choice among {left} operands")
        left -= len(step) - 1
    if left > 1:
        raise ValueError(f"the path {path} leaves {left} operands uncontracted")
    return path


def candidates(operands: Sequence[Sizes], output: Sizes, time: StepTime) -> Iterator[Path]:
    """opt_einsum's searches count products, and its quick ones miss pairs that share only kept
    labels. So each is one opinion, for the caller to judge by time."""
    if len(operands) <= 3:
        rest = ((0, 1),) * (len(operands) - 2)
        yield from ((pair, *rest) for pair in itertools.combinations(range(len(operands)), 2))
        return
    yield _search("greedy", operands, output)
    yield _quickest_step_first(operands, output, time)
    if len(operands) <= _MOST_SEARCHED:
        for balance in _BALANCES:
            search = DynamicProgramming(f"limit-{balance}", cost_cap=False, search_outer=True)
            yield _search(search, operands, output)
    elif len(operands) <= 2 * _MOST_SEARCHED:
        yield _search("branch-1", operands, output)


def _search(optimize: Any, operands: Sequence[Sizes], output: Sizes) -> Path:
    labels = sorted(set().union(*operands))
    symbols = {label: opt_einsum.get_symbol(i) for i, label in enumerate(labels)}
    *terms, result = ("".join(map(symbols.__getitem__, sizes)) for sizes in (*operands, output))
    shapes = [tuple(max(size, 1) for size in sizes.values()) for sizes in operands]
    text = ",".join(terms) + "->" + result
    path, _ = opt_einsum.contract_path(text, *shapes, shapes=True, optimize=optimize)
    return tuple(map(tuple, path))


def _quickest_step_first(operands: Sequence[Sizes], output: Sizes, time: StepTime) -> Path:
    """Among all pairs that share a label, or among all pairs once none does."""
    left, numbers = dict(enumerate(operands)), itertools.count(len(operands))
    uses = Counter(label for sizes in (*operands, output) for label in sizes)

    def step(i: int, j: int) -> tuple[bool, float, int, int, int, Sizes]:
        a, b = left[i], left[j]
        result = {k: n for k, n in (a | b).items() if uses[k] > (k in a) + (k in b)}
        return (
            a.keys().isdisjoint(b),
            time((a, b), result),
            math.prod(result.values()),
            i,
            j,
            result,
        )

    steps = sorted(itertools.starmap(step, itertools.combinations(left, 2)))
    path = []
    while len(left) > 1:
        *_, i, j, result = heapq.heappop(steps)
        if i in left and j in left:
            path.append((list(left).index(i), list(left).index(j)))
            uses.subtract([*left.pop(i), *left.pop(j)])
            uses.update(result.keys())
            others, number = list(left), next(numbers)
            left[number] = result
            for other in others:
                heapq.heappush(steps, step(other, number))
    return tuple(path)
