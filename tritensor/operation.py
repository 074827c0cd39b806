"""What every public function comes down to: steps, each one reduction or contraction.

An operation is hashable and holds no tensor. Autograd, compilation, batching and sharding are
written against this interface, so no public function needs a wrapper of its own.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from tritensor.layout import TensorSpec

if TYPE_CHECKING:
    from tritensor.planning import Problem

Labels = tuple[int, ...]

Layout = tuple[int, ...]
"""The axes of a dense tensor, fastest first."""

_UNKNOWN_SIZE = 64  # Stands for a size that depends on data.


class Form(NamedTuple):
    """What a call needs to know of a tensor to choose its steps."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        return cls(concrete_shape(tensor.shape), tensor.dtype)


class Labelling(NamedTuple):
    """Names the axes of an operation's inputs and results. A size of 1 broadcasts."""

    inputs: tuple[Labels, ...]
    output: tuple[int | None, ...]
    """None is a reduced axis that stays, with size 1."""

    @property
    def last_label(self) -> int | None:
        """That of the first input of highest rank. In most layouts its axis is the fastest."""
        lead = max(self.inputs, key=len)
        return lead[-1] if lead else None

    def sizes(self, shapes: Sequence[Sequence[int]]) -> dict[int | None, int]:
        """By label. They may be symbolic."""
        sizes: dict[int | None, int] = dict.fromkeys((None, *self.output), 1)
        for labels, shape in zip(self.inputs, shapes, strict=True):
            for label, size in zip(labels, shape, strict=True):
                if label not in sizes or example(size) != 1:
                    sizes[label] = size
        return sizes

    def require_agreement(self, shapes: Sequence[Sequence[int]]) -> None:
        """Make the graph that is being traced hold only where its symbolic sizes agree."""
        sizes = self.sizes(shapes)
        for labels, shape in zip(self.inputs, shapes, strict=True):
            for label, size in zip(labels, shape, strict=True):
                if example(size) != 1:
                    torch._check(size == sizes[label])

    def result_shape(self, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        sizes = self.sizes(shapes)
        return tuple(sizes[label] for label in self.output)


class Operation(Protocol):
    """A named tuple."""

    @property
    def layout(self) -> Layout | None:
        """Of new results, if it is not left to the operation."""

    @property
    def is_invariant(self) -> bool:
        """Whether a row's bits must not depend on the batch."""

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> "Problem":
        """Check the inputs, and state the problem."""

    def labelling(self, ranks: Sequence[int]) -> Labelling: ...

    def batched(self, inputs: Sequence[Tensor]) -> tuple["Operation", Sequence[Tensor]]:
        """The same for each position along a new first axis, which the inputs already have."""

    def __hash__(self) -> int: ...


class View(NamedTuple):
    """An equation that sums nothing only picks and permutes elements, so torch returns a view."""

    labels: Labels
    output: Labels

    def of(self, tensor: Tensor) -> Tensor:
        labels = list(self.labels)
        for label in self.output:
            while labels.count(label) > 1:
                first = labels.index(label)
                second = labels.index(label, first + 1)
                tensor = tensor.diagonal(0, first, second)
                labels = [k for i, k in enumerate(labels) if i not in (first, second)] + [label]
        return tensor.permute([labels.index(label) for label in self.output])


class Step(NamedTuple):
    inputs: tuple[int, ...]
    """Numbered from the call's own, through the results of the steps so far."""
    operation: Operation


Steps = tuple[Step, ...] | View

Out = Sequence[Tensor] | None

Apply = Callable[[Operation, Sequence[Tensor], Out], Sequence[Tensor]]
"""Gives an operation's results on its inputs, in `out` if there is one."""


def run_steps(steps: Steps, apply: Apply, inputs: Sequence[Tensor], out: Out) -> Sequence[Tensor]:
    if isinstance(steps, View):
        return [steps.of(inputs[0])]
    live = dict(enumerate(inputs))
    for number, step in enumerate(steps[:-1], len(inputs)):
        (live[number],) = apply(step.operation, [live.pop(i) for i in step.inputs], None)
    return apply(steps[-1].operation, [live[i] for i in steps[-1].inputs], out)


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Give a broadcast input the axes that it lacks, after its batch axis."""
    return tensor[:, *[None] * (rank - tensor.dim())]


def example(size: Any) -> int:
    """The value that a symbolic size or stride has in the call that is being traced."""
    if isinstance(size, int):
        return size
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


def concrete_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    """Sizes to plan with. A plan holds for other sizes too, unless one becomes or stops being 1."""
    return tuple([size if type(size) is int else _guarded(size) for size in shape])


def _guarded(size: Any) -> int:
    # Imported here, since it takes a second, and tracing has loaded it already.
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return 1 if guard_or_false(size == 1) else example(size)


def layout_of(strides: Sequence[Any]) -> Layout:
    """The layout of a dense tensor like one with these strides. Broadcast axes go last."""
    steps = [example(stride) or float("inf") for stride in strides]
    return tuple(sorted(range(len(steps)), key=lambda axis: (steps[axis], -axis)))
