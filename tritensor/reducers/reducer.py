"""What a reduction computes, apart from how it is scheduled."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl

from tritensor.core import dtypes
from tritensor.core.layout import ceil_div
from tritensor.jit.elements import Element, Value
from tritensor.jit.pinning import HoldsFunctions
from tritensor.jit.static import Static

State: TypeAlias = tl.tensor  # noqa: UP040 - As for `Value`.
"""A tensor, or a tuple of them."""

StateDtype = torch.dtype | Literal["index"] | None


@triton.jit
def _the_value(value: Value, index: tl.tensor) -> State:
    return value


@triton.jit
def _the_state(state: State, count: tl.tensor) -> Value:
    return state


def require_jit(function: Any, role: str) -> None:
    if not isinstance(function, triton.KernelInterface):
        raise TypeError(f"{role} must be a @triton.jit function, got {function!r}")


@dataclass(frozen=True, kw_only=True)
class Reducer(HoldsFunctions):
    """A reduction, as `@triton.jit` functions that work on whole tiles.

    The result is `finalise(state, count)`, where the state combines `lift(value, index)` of
    every value. Pass it to `tritensor.reduce`, in place of a statistic's name.

    Args:
        identity: The state of no values: a number, or a tuple of them. In an integer part, an
            infinity stands for the dtype's limit.
        combine: `combine(a, b)` merges two states. It must be associative, and commutative too
            unless it serves `tritensor.scan` alone.
        lift: `lift(value, index)` is the state of one value; by default the value itself. The
            index counts row-major within the reduced axes.
        finalise: `finalise(state, count)` is the result; by default the state itself.
        fold: `fold(values, indices, valid)` is a faster way to the state of each slice along
            axis 0, used instead of `lift`. It must ignore values that are not valid.
        state_dtypes: For each part of the state, a dtype, "index", or None for the accumulator's.
        result_dtypes: For each result, a dtype, or None for that of a sum of the values.
        indexed: Whether indices are used. Without them, axes can be merged in any order.
        derivative: `derivative(value, index, state, count)` is the derivative of each result by
            one value, given the final state. Autograd needs it.

    Example:
        >>> @triton.jit
        ... def larger(a, b):
        ...     return tl.maximum(a, b)
        >>> peak = tt.Reducer(identity=-math.inf, combine=larger)
        >>> tt.reduce(x, peak, dim=1)
    """

    identity: float | tuple[float, ...] = field(compare=False)
    combine: triton.JITFunction
    lift: triton.JITFunction = _the_value
    finalise: triton.JITFunction = _the_state
    fold: triton.JITFunction | None = None
    state_dtypes: tuple[StateDtype, ...] | None = None
    result_dtypes: tuple[torch.dtype | None, ...] = (None,)
    indexed: bool = True
    derivative: triton.JITFunction | None = None
    _identity_text: str = field(init=False, repr=False)
    """Compared in place of the identity, since 0.0 equals -0.0 and NaN equals nothing."""

    def __post_init__(self) -> None:
        for role in ("combine", "lift", "finalise"):
            require_jit(getattr(self, role), f"a reducer's {role}")
        for role in ("fold", "derivative"):
            if getattr(self, role) is not None:
                require_jit(getattr(self, role), f"a reducer's {role}")
        if not self.parts or not all(isinstance(part, int | float) for part in self.parts):
            raise TypeError(f"identity must be a number or a tuple of them, got {self.identity!r}")
        if self.state_dtypes is not None and len(self.state_dtypes) != len(self.parts):
            raise ValueError(
                f"state_dtypes {self.state_dtypes} must have one entry for each part of the "
                f"identity {self.identity}"
            )
        object.__setattr__(self, "_identity_text", repr(self.identity))

    @property
    def parts(self) -> tuple[float, ...]:
        return self.identity if isinstance(self.identity, tuple) else (self.identity,)


class Parameters(NamedTuple):
    """The numbers that a call gives its statistics, as bits, or None where none reads them.

    They are run-time arguments, so a new value compiles nothing.
    """

    initial: Any = None
    """In the dtype of the values."""
    correction: Any = None
    """In float64, like the order."""
    order: Any = None


class Statistic(Static):
    """A reducer with its dtypes settled, as the kernels take it."""

    reducer: Reducer
    value_dtype: torch.dtype
    result_dtypes: tuple[torch.dtype, ...]
    prepare: triton.JITFunction | None = None
    """Applied to each value before the reducer sees it."""
    parameter: str = ""
    """The one of `Parameters` that it reads. `initial` takes part as one more value; the others
    are a last argument of `finalise`, and `order` of `fold` too."""
    picks_index: bool = False
    """Whether the state is values and their indices. Such a fold works as well on indices relative
    to its thread's first, which are constants and so take no registers."""
    update: triton.JITFunction | None = None
    """`update(state, values, indices, valid)` stands in for a fold and its combination, where
    knowing the state saves work. It gets the indices as `absorb` does."""
    is_key: bool = False
    """Whether its state is a segment's number, at whose change the other statistics restart."""
    skips_nan: bool = False
    masked: bool = False
    index_dtype: torch.dtype = torch.int32

    def finishing(self, finalise: triton.JITFunction, *result_dtypes: torch.dtype) -> "Statistic":
        """Other results of the same state, which is then folded only once."""
        return replace(
            self,
            reducer=replace(self.reducer, finalise=finalise),
            result_dtypes=result_dtypes,
            parameter=self.parameter if self.parameter == "order" else "",
        )

    @property
    def unfinished(self) -> "Statistic":
        """The same for all statistics that have the same state."""
        return self.finishing(_the_state)

    @property
    def value_element(self) -> Element:
        return Element(self.value_dtype)

    @property
    def result_elements(self) -> tuple[Element, ...]:
        return tuple(map(Element, self.result_dtypes))

    @property
    def size(self) -> int:
        return len(self.reducer.parts)

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.reducer.identity, tuple)

    @property
    def lifts(self) -> bool:
        """Whether a lone value's state needs no fold."""
        return self.reducer.fold is None or self.reducer.lift.__name__ != _the_value.__name__

    @property
    def counts(self) -> bool:
        """Whether results differ in their number of values, so that a last part counts them."""
        return self.masked or self.skips_nan

    @property
    def part_dtypes(self) -> tuple[torch.dtype, ...]:
        declared = self.reducer.state_dtypes or (None,) * self.size
        implied: dict[StateDtype, torch.dtype] = {
            None: self.value_dtype.to_real(),
            "index": self.index_dtype,
        }
        settled = tuple(d if isinstance(d, torch.dtype) else implied[d] for d in declared)
        return settled + (self.index_dtype,) * self.counts

    @property
    def words(self) -> int:
        return sum(ceil_div(dtype.itemsize, 4) for dtype in self.part_dtypes)

    @property
    def part_types(self) -> tuple[tl.dtype, ...]:
        return tuple(dtypes.STORAGE[dtype] for dtype in self.part_dtypes)

    @property
    def identities(self) -> tuple[float, ...]:
        parts = self.reducer.parts + (0,) * self.counts
        return tuple(map(_typed, parts, self.part_dtypes))

    @property
    def negative_zeros(self) -> tuple[bool, ...]:
        return tuple(repr(part) == "-0.0" for part in self.identities)


def _typed(number: float, dtype: torch.dtype) -> float:
    if dtype.is_floating_point:
        return float(number)
    if math.isinf(number):
        return torch.iinfo(dtype).max if number > 0 else torch.iinfo(dtype).min
    return int(number)
