"""Checks the arguments of `cross_entropy`, and states it as one reduction or two."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.operation import AUTOCAST_DTYPES, Dtypes
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map

_NO_CLASS = 2**31 - 1


@dataclass(frozen=True)
class Terms:
    """The values of `reducers.entropy`, from the logits, the target, and then each of these that
    there is: the class weights, the target's weight, and smoothing's two shares."""

    ignore_index: int | None
    """None for a target of probabilities."""
    is_weighted: bool
    is_smoothed: bool

    name = "cross_entropy"

    def __call__(self, logits: Tensor, target: Tensor, *others: Tensor) -> list[Tensor]:
        kept, spread = others[-2:] if self.is_smoothed else (1, 0)
        weight = others[0] if self.is_weighted else 1
        if self.ignore_index is None:
            spreads = (weight * (target * kept + spread)).to(logits.dtype)
            return [logits, torch.full_like(logits, -1).int(), torch.zeros_like(logits), spreads]
        is_counted = target.long() != self.ignore_index
        position = torch.where(target < 0, _NO_CLASS, target.long().clamp_max(_NO_CLASS)).int()
        counted = is_counted.to(logits.dtype)
        share = counted * (others[1] if self.is_weighted else 1) * kept
        shares = [share, counted * weight * spread][: 1 + self.is_smoothed]
        return [logits, position.where(is_counted, -1), *[s.to(logits.dtype) for s in shares]]


@dataclass(frozen=True)
class Losses:
    """From a loss, and for a mean over classes its target and any weight of that."""

    ignore_index: int | None

    name = "cross_entropy"

    def __call__(self, loss: Tensor, *others: Tensor) -> Tensor | list[Tensor]:
        if not others or self.ignore_index is None:
            return loss
        counted = (others[0].long() != self.ignore_index).to(loss.dtype)
        return [loss, counted * others[1].to(loss.dtype) if others[1:] else counted]


class TargetShapeError(ValueError, RuntimeError):
    """torch raises one or the other, by the axis that differs."""


class CrossEntropyCall(NamedTuple):
    """Its inputs are the logits, the target and any class weights."""

    reduction: str
    ignore_index: int
    smoothing: float
    dtype: torch.dtype | None = None

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        rank, axis = len(shapes[0]), int(len(shapes[0]) > 1)
        ignored = self.ignore_index if self._has_classes(shapes, inputs, axis) else None
        dtype = self.dtype or dtypes.arithmetic(
            dtypes.promote(*inputs[: None if ignored is None else 1])
        )
        graph, wide = Graph(len(inputs)), dtypes.working(dtype)

        terms, of_mean = [0, 1], [] if ignored is None else [1]
        if len(inputs) > 2:
            terms.append(graph.call(lambda weight: weight.view(-1, *[1] * (rank - 1 - axis)), 2))
        if ignored is not None:
            terms[1] = graph.call(lambda target: target.unsqueeze(axis), 1)
            if len(inputs) > 2:
                of_mean.append(graph.call(self._weights_of_targets, 2, 1))
                terms.append(graph.call(lambda weight: weight.unsqueeze(axis), of_mean[1]))
        if self.smoothing:
            terms.append(graph.call(lambda x: x.new_full((), 1 - self.smoothing, dtype=wide), 0))
            terms.append(graph.call(lambda x: self._even_share(x, axis, wide), 0))

        def reduced(statistic: str, axes: tuple[int, ...], map: Map) -> Reduce:
            return Reduce((statistic,), axes, False, map.dtype, False, is_invariant, map)

        function = Terms(ignored, len(inputs) > 2, bool(self.smoothing))
        statistic = "spread " * (ignored is None or function.is_smoothed) + "cross entropy"
        map = Map(function, dtype=dtype if self.reduction == "none" else wide)
        (losses,) = graph.apply(reduced(statistic, (axis,), map), terms)
        if self.reduction != "none":
            is_mean = self.reduction == "mean"
            statistic = "ratio of sums" if is_mean and of_mean else self.reduction
            total = reduced(statistic, (*range(rank - 1),), Map(Losses(ignored), dtype=dtype))
            graph.apply(total, [losses, *of_mean * is_mean])
        return graph

    def _weights_of_targets(self, weight: Tensor, target: Tensor) -> Tensor:
        classes = target.long().where(target.long() != self.ignore_index, 0)
        return torch.embedding(weight[:, None], classes)[..., 0]

    def _even_share(self, logits: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
        return logits.new_full((), self.smoothing, dtype=dtype) / logits.shape[axis]

    def _has_classes(self, shapes: tuple[Shape, ...], inputs: Dtypes, axis: int) -> bool:
        """Checks the inputs. Otherwise the target has probabilities."""
        (logits, target, *weight), dtype = shapes, inputs[0]
        if not dtype.is_floating_point or not logits:
            raise RuntimeError(
                f"cross_entropy needs an axis of floats, got {dtype} of shape {logits}"
            )
        if weight and weight[0] != logits[axis : axis + 1]:
            raise RuntimeError(
                f"weight needs one number for each of {logits[axis]} classes, got the shape "
                f"{weight[0]}"
            )
        if target == logits:
            if not inputs[1].is_floating_point:
                raise RuntimeError(f"a target of probabilities must be floats, got {inputs[1]}")
            if self.ignore_index >= 0:
                raise RuntimeError("ignore_index needs a target of classes, not of probabilities")
            return False
        if target != logits[:axis] + logits[axis + 1 :]:
            raise TargetShapeError(
                f"a target of shape {target} has neither a class nor probabilities for each slice "
                f"along axis {axis} of the shape {logits}"
            )
        if inputs[1] not in (torch.int64, torch.uint8):
            raise RuntimeError(f"target must hold classes as int64, got {inputs[1]}")
        return True

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        return self._replace(dtype=torch.float32) if dtypes[0] in AUTOCAST_DTYPES else self, dtypes
