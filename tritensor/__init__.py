"""Autotuned Triton kernels for tensor reductions and contractions on PyTorch tensors."""

from tritensor.api.accelerating.block import accelerate
from tritensor.api.contractions import contract, einsum, matmul, tensordot, transpose
from tritensor.api.distances import cdist, nearest
from tritensor.api.losses import cross_entropy, linear_cross_entropy
from tritensor.api.normalisations import (
    group_norm,
    layer_norm,
    log_softmax,
    normalize,
    rms_norm,
    softmax,
)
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
from tritensor.api.scans import (
    cummax,
    cummin,
    cumprod,
    cumsum,
    linear_recurrence,
    logcumsumexp,
    scan,
)
from tritensor.api.segments import Groups
from tritensor.core.version import VERSION
from tritensor.engine.explaining import explain
from tritensor.pytorch.invariance import batch_invariant
from tritensor.reducers.reducer import Reducer
from tritensor.tools.online import autotune

__version__ = VERSION

__all__ = [
    "Groups",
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
    "cross_entropy",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "einsum",
    "explain",
    "group_norm",
    "layer_norm",
    "linear_cross_entropy",
    "linear_recurrence",
    "log_softmax",
    "logcumsumexp",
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
    "normalize",
    "prod",
    "reduce",
    "rms_norm",
    "scan",
    "softmax",
    "std",
    "std_mean",
    "sum",
    "tensordot",
    "transpose",
    "var",
    "var_mean",
    "vector_norm",
]
