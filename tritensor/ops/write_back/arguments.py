"""A write-back's arguments once they are checked."""

from typing import Any, NamedTuple

import torch

from tritensor.core import dtypes
from tritensor.core.operation import Dtypes
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map


class WriteBackArguments(NamedTuple):
    reduction: Reduce
    """It keeps its axes, and does not round its results."""
    read: int
    """How many of the inputs it takes."""
    function: Any
    """In plain torch: a list, from the inputs, the reduction's results and the `NUMBERS`.

    If it `has_map`, each kernel must round that alike.
    """
    dtypes: Dtypes
    """Of the results. The first have the inputs' shape."""
    totals: int = 0
    """How many follow that are added over all slices, as a weight's gradient is."""
    summaries: int = 0
    """How many come last that are one number for each slice."""

    def working_dtype(self, inputs: Dtypes) -> torch.dtype:
        values = self.reduction.values_dtype(inputs[: self.read])
        return dtypes.working(dtypes.promote(values, *self.dtypes, torch.float32))

    def mapping(self, dtype: torch.dtype) -> Reduce:
        """The operation that applies a `Forward` function to stored statistics."""
        reduction, map = self.reduction, Map(self.function.application)
        return Reduce(("sum",), (), True, dtype, False, reduction.is_invariant, map)._replace(
            layout=reduction.layout
        )
