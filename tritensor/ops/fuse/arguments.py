"""The two operations that a fused one stands for."""

from typing import NamedTuple

import torch

from tritensor.core.operation import Dtypes
from tritensor.ops.contract.arguments import accumulator
from tritensor.ops.contract.operation import Contract
from tritensor.ops.fuse.problem import OPERANDS
from tritensor.ops.reduce.operation import Reduce


class FuseArguments(NamedTuple):
    """Its inputs are the product's two, and then the reduction's after its first."""

    product: Contract | Reduce
    """Its dtype only says how closely it must be computed, since it is never rounded to that."""
    reduction: Reduce
    """Of the product, always with a map."""

    def unrounded(self, inputs: Dtypes) -> Contract | Reduce:
        """The product, as the reduction gets it."""
        return self.product._replace(dtype=self.reduced_dtypes(inputs)[0])

    def reduced_dtypes(self, inputs: Dtypes) -> Dtypes:
        """Those of the reduction's inputs."""
        dtype: torch.dtype = self.product.dtype  # type: ignore[assignment]
        if isinstance(self.product, Contract):
            dtype = accumulator(inputs[:OPERANDS], dtype)
        return dtype, *inputs[OPERANDS:]
