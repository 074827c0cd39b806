"""What a kind of operation supplies.

A public function states a *call*, which comes down to a graph of *operations*. Autograd,
compilation, batching and sharding are written against these interfaces alone.
"""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from tritensor.core.graph import Apply, Graph
from tritensor.core.labelling import Labelling
from tritensor.core.problem import Launchable
from tritensor.core.tensors import Layout, Shape, TensorSpec

Dtypes = tuple[torch.dtype, ...]

AUTOCAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class Call(Protocol):
    """A named tuple of a public function's arguments, other than its tensors."""

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        """Check the arguments, and state the steps."""


@runtime_checkable
class Autocasting(Protocol):
    """A call that autocast may change."""

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        """The call that torch's autocast would make of it, and its inputs' dtypes."""


def under_autocast(
    call: Any, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
) -> tuple[Any, Dtypes]:
    has_rule = isinstance(call, Autocasting)
    return call.under_autocast(shapes, dtypes, device, lower) if has_rule else (call, dtypes)


class Audience(enum.Enum):
    """Who sees the steps of a derivative."""

    NOBODY = enum.auto()
    """They run at once on plain tensors, so a step need only be `Launchable`."""
    AUTOGRAD = enum.auto()
    """They are differentiated again, or batched."""
    COMPILER = enum.auto()
    """It can fuse torch's own operations."""
    DISPATCHER = enum.auto()
    """A mode or a tensor subclass."""


class Record(NamedTuple):
    """An operation that has run, as values of the graph that computes its derivative."""

    graph: Graph
    audience: Audience
    input_specs: Sequence[TensorSpec]
    """Known even where a tensor was not saved. Sizes and strides may be symbolic."""
    inputs: Sequence[int]
    """Those that were not saved must not be read, and nor must such results."""
    results: Sequence[int]

    @property
    def dtypes(self) -> Dtypes:
        return tuple([spec.dtype for spec in self.input_specs])

    def total(self, terms: Sequence[int]) -> int | None:
        return functools.reduce(partial(self.graph.call, torch.add), terms) if terms else None


class Recording(NamedTuple):
    """How autograd records an operation."""

    operation: "Operation"
    """It may have further results, which only its derivative reads."""
    shown: int
    """How many results the caller gets."""


class Shards(NamedTuple):
    """This rank's part in an operation that reduces over a sharded axis."""

    whole: tuple[TensorSpec, ...]
    """The inputs, as if they were dense on one device."""
    starts: Mapping[int, int]
    """By label, where this rank's part begins."""
    gather: Callable[[Tensor], Tensor]
    """From the ranks that share a result, in their order, along a new first axis."""
    add: Callable[[Tensor], Tensor]
    """The sum over those ranks."""


class Operation(Launchable, Protocol):
    """A named tuple. Its fields are what `engine.serial` can write."""

    @property
    def layout(self) -> Layout | None:
        """Of new results, if it is not left to the operation."""

    def laid_out(self, layout: Layout) -> Self: ...

    def labelling(self, ranks: Sequence[int]) -> Labelling: ...

    def batched(self, inputs: Sequence[Tensor]) -> tuple["Operation", Sequence[Tensor]]:
        """The same for each position along a new first axis, which the inputs already have."""

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        """Its whole results, from this rank's parts of the inputs."""

    def recording(self, dtypes: Dtypes) -> Recording | None:
        """None if nothing that it returns has a derivative."""

    def require_derivative(self, dtypes: Dtypes) -> None:
        """Refuse at once what could not be differentiated later."""

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        """For each input and then each result, whether the wanted gradients read it."""

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        """Add the steps that give the inputs' gradients from the results'."""

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        """Add the steps that give the results' tangents from the inputs'."""


class MissingDerivativeError(RuntimeError):
    def __init__(self, function: str, remedy: str) -> None:
        super().__init__(
            f"an input requires grad, but {function} has no derivative: {remedy}, or call it "
            "under torch.no_grad()"
        )


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Give a broadcast input the axes that it lacks, after its batch axis."""
    return tensor[:, *[None] * (rank - tensor.dim())]


def in_kind_of(derivative: Tensor, dtype: torch.dtype) -> Tensor:
    """A real tensor's gradient or tangent is real."""
    return derivative.real if derivative.is_complex() and not dtype.is_complex else derivative
