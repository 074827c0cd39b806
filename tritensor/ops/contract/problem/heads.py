"""Recognises attention's products: a batch of matrices with a head's few features on one side.

Their other sizes are lengths, which change from call to call. They are bound by memory, so a tile
that suits one length nearly suits all, and `plan/heads.py` gives them very few kernels.
"""

from collections.abc import Mapping, Sequence

from tritensor.core.layout import Axis, count
from tritensor.ops.contract.problem.arithmetic import Arithmetic
from tritensor.ops.contract.problem.contraction import Role
from tritensor.ops.reduce.problem.computation import Computation

HEAD_SIZES = range(32, 129, 16)

_LEAST_LENGTH = 16  # Shorter ones would leave tiles mostly empty,
_FEW_BATCHES = 2048  # unless the call is over before that tells.


def is_per_head(
    groups: Mapping[Role, Sequence[Axis]], arithmetic: Arithmetic, computation: Computation
) -> bool:
    batch, rows, columns, depth = groups.values()
    if not (batch and len(rows) == len(columns) == len(depth) == 1) or computation.is_invariant:
        return False
    m, n, k = sizes = rows[0].size, columns[0].size, depth[0].size
    # A long depth between short sides is split instead.
    has_length = k <= 2 * max(m, n, HEAD_SIZES[-1])
    is_brief = count(batch) <= _FEW_BATCHES and max(sizes) <= HEAD_SIZES[-1]
    return (
        arithmetic.term_dtype.itemsize == 2
        and not arithmetic.is_complex
        and any(size in HEAD_SIZES for size in sizes)
        and has_length
        and (min(sizes) >= _LEAST_LENGTH or is_brief)
    )
