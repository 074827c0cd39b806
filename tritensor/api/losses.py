"""Cross-entropy: of stored logits, and of a linear layer without storing them."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from tritensor.api import contractions
from tritensor.api.fusing import Fusion
from tritensor.api.reductions import sums
from tritensor.core import dtypes, scalars
from tritensor.core.operation import AUTOCAST_DTYPES
from tritensor.ops.contract.equations import pairings
from tritensor.ops.reduce.cross_entropy import CrossEntropyCall
from tritensor.pytorch import autocast, dlpack
from tritensor.pytorch.routing import call


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`, in one pass that stores no log-probabilities.

    Args:
        input: Logits of shape (batch, classes, ...), or (classes,).
        target: The classes as int64, without that axis; or probabilities, with it.
        weight: One number for each class.
        size_average: False is `reduction="sum"`.
        ignore_index: A class that has no loss.
        reduce: False is `reduction="none"`.
        reduction: "mean" by the weights of the targets that are not ignored, "sum", or "none".
        label_smoothing: The share of each target that is spread over all classes.
        out: Where to write.
    """
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    smoothing = scalars.number(label_smoothing, "label_smoothing")
    _check_options(reduction, smoothing)
    arguments = reduction, *scalars.integers((ignore_index,), "ignore_index"), smoothing
    inputs = (input, target) if weight is None else (input, target, weight)
    return call(CrossEntropyCall, arguments, inputs, out)[0]


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
) -> Tensor:
    """`cross_entropy(linear(hidden, weight, linear_bias), target)`, without storing the logits.

    Args:
        hidden: Features of shape (..., d).
        weight: One row of d weights for each class.
        target: The classes, as int64, of shape (...).
        linear_bias: One number for each class.
        reduction: "mean" over the targets that are not ignored, "sum", or "none".
        ignore_index: A target that has no loss.
        label_smoothing: The share of each target that is spread over all classes.
        softcap: Each logit z becomes `softcap * tanh(z / softcap)`.

    Example:
        >>> loss = tt.linear_cross_entropy(hidden, model.lm_head.weight, tokens)
    """
    hidden, weight, target = map(dlpack.as_tensor, (hidden, weight, target))
    bias = None if linear_bias is None else dlpack.as_tensor(linear_bias)
    smoothing = scalars.number(label_smoothing, "label_smoothing")
    cap = None if softcap is None else scalars.number(softcap, "softcap")
    _check_options(reduction, smoothing)
    _check(hidden, weight, target, bias, cap)
    dtype, device = hidden.dtype, autocast.KERNEL_DEVICE
    if torch.is_autocast_enabled(device) and {dtype, weight.dtype} <= {*AUTOCAST_DTYPES}:
        lower, dtype = torch.get_autocast_dtype(device), torch.float32
        hidden, weight = hidden.to(lower), weight.to(lower)
    if hidden.dtype != weight.dtype or not hidden.is_floating_point():
        raise RuntimeError(
            f"expected one floating-point dtype, got {hidden.dtype} and {weight.dtype}"
        )

    is_counted = target != ignore_index
    with torch.autocast(device, enabled=False):
        losses = _Logits(hidden, weight, bias, cap).losses(target.where(is_counted, 0), smoothing)
        if reduction == "none":
            return losses.where(is_counted, 0).to(dtype)
        return (sums.mean if reduction == "mean" else sums.sum)(losses, where=is_counted).to(dtype)


class _Logits:
    def __init__(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, cap: float | None
    ) -> None:
        self._hidden, self._weight, self._bias, self._cap = hidden, weight, bias, cap
        self._wide = dtypes.working(hidden.dtype)

    def losses(self, target: Tensor, smoothing: float) -> Tensor:
        """The target's logit is set against all others together, so that nothing cancels."""
        # The look-up comes first, since it refuses a target that is out of range.
        rows = torch.embedding(self._weight, target)
        chosen = contractions.einsum("...d,...d->...", self._hidden, rows, dtype=self._wide)
        bias = [] if self._bias is None else [torch.embedding(self._bias[:, None], target)[..., 0]]
        chosen = self._finished(chosen, *bias, *self._caps)
        classes = torch.arange(self._weight.shape[0], dtype=torch.int32, device=target.device)

        def others(product: Tensor, column: Tensor, own: Tensor, *inputs: Tensor) -> Tensor:
            return torch.where(column == own, -math.inf, self._finished(product, *inputs))

        own = target.int().unsqueeze(-1)
        gap = self._reduced("logsumexp", others, classes, own) - chosen
        losses = torch.logaddexp(gap, gap.new_zeros(()))
        return losses + smoothing * (chosen - self._mean()) if smoothing else losses

    @property
    def _caps(self) -> list[float]:
        return [] if self._cap is None else [self._cap]

    def _finished(self, product: Tensor, *inputs: Any) -> Tensor:
        """`inputs` are the bias and the cap, each if there is one."""
        logit = product if self._bias is None else product + inputs[0]
        return logit if self._cap is None else inputs[-1] * torch.tanh(logit / inputs[-1])

    def _mean(self) -> Tensor:
        if self._cap is not None:
            return self._reduced("mean", self._finished)
        row = sums.mean(self._weight, 0, dtype=self._wide)
        mean = contractions.matmul(self._hidden, row, dtype=self._wide)
        return mean if self._bias is None else mean + sums.mean(self._bias, dtype=self._wide)

    def _reduced(self, statistic: str, epilogue: Any, *inputs: Tensor) -> Tensor:
        return contractions.run(
            pairings.of_einsum,
            "...d,cd->...c",
            (self._hidden, self._weight),
            None,
            epilogue=epilogue,
            epilogue_inputs=[*inputs, *([] if self._bias is None else [self._bias]), *self._caps],
            fused=Fusion(None, statistic, -1, dtype=self._wide),
        )


def _check_options(reduction: str, smoothing: float) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    if not 0 <= smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, got {smoothing}")


def _check(
    hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, cap: float | None
) -> None:
    if cap is not None and not 0 < cap < math.inf:
        raise ValueError(f"softcap must be positive and finite, got {cap}")
    if target.dtype != torch.int64:
        raise RuntimeError(f"target must hold classes as int64, got {target.dtype}")
    if weight.dim() != 2 or hidden.shape != (*target.shape, weight.shape[1]):
        raise RuntimeError(
            "expected hidden, weight and target of shapes (..., d), (classes, d) and (...), got "
            f"{(*hidden.shape,)}, {(*weight.shape,)} and {(*target.shape,)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(
            f"linear_bias needs one number for each of {weight.shape[0]} classes, got the shape "
            f"{(*bias.shape,)}"
        )
