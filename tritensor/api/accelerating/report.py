"""Counts the calls that a block has seen, by function, operands and outcome."""

import enum
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import torch

from tritensor.api.accelerating import payoff
from tritensor.api.accelerating.substitutes import Signature, Substitute

_MOST_SIGNATURES = 4096  # A server may meet new shapes for ever.


class Reason(enum.StrEnum):
    TAKEN = "taken"
    SMALL = "left: too small to gain; batch such calls"
    AS_FAST = "left: torch is as fast"
    UNSERVED = "left: tritensor does not serve these arguments, or torch refuses them"
    SUBCLASS = "left: an operand is a subclass or wrapper of Tensor"
    WATCHED = "left: under a dispatch mode, torch.func or forward-mode autograd"
    HOOKED = (
        "left: a checkpoint or hook handles its saved tensors; its matrix products may be taken"
    )
    RECORDED = "left: its backward pass would wait for kernels; its matrix products may be taken"
    RECOMPUTED = "left: recomputed for a checkpoint that began outside the block"
    COMPILING = "left: its kernels were compiling; warm up, or use wait=True"
    NO_MEMORY = "left: no memory for scratch"
    FAILED = "left: its kernels failed; call tritensor's own function to see why"


class Row(NamedTuple):
    function: str
    dtype: torch.dtype | None
    shapes: tuple[tuple[int, ...], ...]
    """Of the operands. A block that has seen very many counts the later ones with none."""
    calls: int
    reason: Reason


class Tally(NamedTuple):
    ruled_out: Reason | None
    """Why all such calls are left, if their shapes and dtype settle that."""
    counts: defaultdict[Reason, int]


class _Tallies(dict[tuple[Substitute, Signature], Tally]):
    def __missing__(self, key: tuple[Substitute, Signature]) -> Tally:
        substitute, signature = key
        ruled_out = Reason.AS_FAST if payoff.suits_cublas(substitute, signature) else None
        ruled_out = Reason.SMALL if payoff.is_small(substitute, signature) else ruled_out
        if len(self) < _MOST_SIGNATURES:
            return self.setdefault(key, Tally(ruled_out, defaultdict(int)))
        others = self.setdefault((substitute, (None,)), Tally(None, defaultdict(int)))
        return Tally(ruled_out, others.counts)


class Report:
    def __init__(self) -> None:
        self.tallies = _Tallies()

    @property
    def rows(self) -> list[Row]:
        """By function, with the most frequent calls first."""
        calls: Counter[tuple[str, Signature, Reason]] = Counter()
        for (substitute, signature), tally in self.tallies.copy().items():
            for reason, count in tally.counts.copy().items():
                calls[substitute.name, signature, reason] += count
        rows = [
            Row(name, dtype, tuple(map(tuple, shapes)), count, reason)
            for (name, (dtype, *shapes), reason), count in calls.most_common()
        ]
        return sorted(rows, key=lambda row: row.function)

    @property
    def taken(self) -> Counter[str]:
        """How many calls of each function tritensor ran."""
        return self._count(taken=True)

    @property
    def left(self) -> Counter[str]:
        """How many calls of each function were left to torch."""
        return self._count(taken=False)

    def _count(self, taken: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row in self.rows:
            if (row.reason is Reason.TAKEN) == taken:
                counts[row.function] += row.calls
        return counts

    def __str__(self) -> str:
        lines, taken, left = [], self.taken, self.left
        for name, rows in itertools.groupby(self.rows, lambda row: row.function):
            lines.append(f"{name}: {taken[name]} taken, {left[name]} left")
            lines += [f"{row.calls:>8}  {_operands(row):<48}  {row.reason}" for row in rows]
        return "\n".join(lines) or "No product or reduction ran on the GPU."


def _operands(row: Row) -> str:
    if row.dtype is None:
        return "other shapes"
    return " ".join([str(row.dtype).removeprefix("torch."), *map(str, row.shapes)])
