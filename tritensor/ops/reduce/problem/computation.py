"""What happens to a reduction's values, whatever their layout."""

import functools
from dataclasses import dataclass, replace

import torch
import triton

from tritensor.reducers.reducer import Parameters, Statistic
from tritensor.reducers.sequences import KEY

# Padding lanes number positions past the last, and the largest int32 means "no index".
INT32_INDICES = 2**31 - 2**24
_NO_PARAMETERS = Parameters()


@dataclass(frozen=True, eq=False)
class Computation:
    """In order: casts, map, mask, statistics, epilogue.

    Those who make one keep it, and it is compared by identity, so that it is a cheap key.
    """

    statistics: tuple[Statistic, ...]
    casts: tuple[torch.dtype | None, ...] = ()
    """Of the first inputs."""
    map: triton.JITFunction | None = None
    masked: bool = False
    epilogue: triton.JITFunction | None = None
    is_unfinished: bool = False
    """Whether the results are the parts of the states."""
    is_invariant: bool = False
    is_mapped_again: bool = False
    """Whether a derivative compares saved results with values that it maps itself."""
    mapped_cast: torch.dtype | None = None
    """Of what the map returns."""
    parameters: Parameters = _NO_PARAMETERS
    saved: int = 0
    """How many of the statistics, at their end, only a derivative reads."""

    @property
    def rounds_alike(self) -> bool:
        """Whether different kernels must round alike. A derivative compares what two computed."""
        return self.is_invariant or self.is_mapped_again

    @functools.cached_property
    def states(self) -> tuple[Statistic, ...]:
        """The statistics that are folded. Those with the same state, as var and std, share one."""
        return tuple(dict.fromkeys(statistic.unfinished for statistic in self.statistics))

    @functools.cached_property
    def sources(self) -> tuple[int, ...]:
        """The position of each statistic's state."""
        return tuple(self.states.index(statistic.unfinished) for statistic in self.statistics)

    @functools.cached_property
    def part_dtypes(self) -> tuple[torch.dtype, ...]:
        return tuple(dtype for state in self.states for dtype in state.part_dtypes)

    @functools.cached_property
    def state_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self.part_dtypes)

    @functools.cached_property
    def weight(self) -> int:
        """The parts of the state that a plan allows for.

        What is only saved does not count, so that a result has the same bits under autograd.
        """
        shown = set(self.sources[: len(self.statistics) - self.saved])
        return sum(len(self.states[i].part_dtypes) for i in shown)

    @property
    def is_light(self) -> bool:
        return self.weight == 1

    @functools.cached_property
    def is_indexed(self) -> bool:
        return any(statistic.reducer.indexed for statistic in self.statistics)

    @functools.cached_property
    def result_dtypes(self) -> tuple[torch.dtype, ...]:
        if self.is_unfinished:
            return self.part_dtypes
        return tuple(dtype for statistic in self.statistics for dtype in statistic.result_dtypes)

    @functools.cached_property
    def indexed(self) -> "Computation":
        """For a kernel that needs the indices, whatever the statistics do."""
        statistics = (replace(s, reducer=replace(s.reducer, indexed=True)) for s in self.statistics)
        return replace(self, statistics=tuple(statistics))

    @functools.cached_property
    def keyed(self) -> "Computation":
        """For a scan that restarts, and so must count its values."""
        statistics = (replace(each, masked=True) for each in self.statistics)
        return replace(self, statistics=(*statistics, KEY))

    def over(self, length: int) -> "Computation":
        """With indices and counts wide enough for this many values a result."""
        return self if length < INT32_INDICES else self._with_wide_indices

    @functools.cached_property
    def _with_wide_indices(self) -> "Computation":
        statistics = (replace(each, index_dtype=torch.int64) for each in self.statistics)
        return replace(self, statistics=tuple(statistics))
