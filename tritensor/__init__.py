"""Autotuned Triton kernels for tensor reductions and contractions on PyTorch tensors."""

from tritensor.api.accelerating.block import accelerate
from tritensor.api.contractions import contract, einsum, matmul, tensordot, transpose
from tritensor.api.distances import cdist, nearest
from tritensor.api.losses import linear_cross_entropy
from tritensor.api.reductions.extrema import (
    amax,
    amin,
    aminmax,
    argmax,
    argmin,
    max,
    min,
    nanargmax,
    nanargmin,
    nanmax,
    nanmin,
)
from tritensor.api.reductions.general import reduce
from tritensor.api.reductions.spreads import (
    nanstd,
    nanvar,
    std,
    std_mean,
    var,
    var_mean,
    vector_norm,
)
from tritensor.api.reductions.sums import (
    all,
    any,
    count_nonzero,
    logsumexp,
    mean,
    nanmean,
    nanprod,
    nansum,
    prod,
    sum,
)
from tritensor.core.version import VERSION
from tritensor.engine.explaining import explain
from tritensor.pytorch.invariance import batch_invariant
from tritensor.reducers.reducer import Reducer
from tritensor.tools.online import autotune

__version__ = VERSION

__all__ = [
    "Reducer",
    "accelerate",
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "autotune",
    "batch_invariant",
    "cdist",
    "contract",
    "count_nonzero",
    "einsum",
    "explain",
    "linear_cross_entropy",
    "logsumexp",
    "matmul",
    "max",
    "mean",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "nearest",
    "prod",
    "reduce",
    "std",
    "std_mean",
    "sum",
    "tensordot",
    "transpose",
    "var",
    "var_mean",
    "vector_norm",
]
