"""Names for an operation's axes, from which its shapes and its sharding follow."""

from collections.abc import Sequence
from typing import NamedTuple

from tritensor.compat import torch_internals
from tritensor.core.tensors import example

Labels = tuple[int, ...]

Output = tuple[int | None, ...]
"""None is a reduced axis that stays, with size 1."""


class Labelling(NamedTuple):
    """Names the axes of an operation's inputs and results. A size of 1 broadcasts."""

    inputs: tuple[Labels, ...]
    output: Output
    spanned: Labels = ()
    """Those of the output along which a result depends on other positions than its own."""
    others: tuple[Output, ...] = ()
    """Of the last results, if they have other axes."""

    def outputs(self, result_count: int) -> tuple[Output, ...]:
        return (self.output,) * (result_count - len(self.others)) + self.others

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
                    torch_internals.require(size == sizes[label])

    def result_shape(
        self, shapes: Sequence[Sequence[int]], output: Output | None = None
    ) -> tuple[int, ...]:
        sizes = self.sizes(shapes)
        return tuple(sizes[label] for label in output or self.output)
