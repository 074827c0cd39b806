"""The arguments of a reduction by segments, once they are checked."""

from typing import NamedTuple, Self

from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.segment.indices import PER_SEGMENT, Form


class SegmentArguments(NamedTuple):
    reduction: Reduce
    """Along one axis, which stays. It is ragged."""
    form: Form

    @property
    def axis(self) -> int:
        return self.reduction.axes[0]

    @property
    def index_count(self) -> int:
        """How many of the last inputs give the segments."""
        return len(PER_SEGMENT[self.form])

    def adding(self) -> Self:
        """A plain sum over the same segments."""
        plain = Reduce(("sum",), (self.axis,), True, None, False, self.reduction.is_invariant)
        return self._replace(reduction=plain._replace(is_ragged=True))
