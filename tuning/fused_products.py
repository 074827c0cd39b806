"""The cases of `workloads/fused.json`: products that are only reduced, and pairwise work."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from segments import SegmentCase
from torch import Tensor

import tritensor as tt
from tritensor.tools.cases import Expectation, Results, as_tuple
from tritensor.tools.slice_cases import Case

_REFERENCE_ELEMENTS = 2**28  # Of a temporary in float64.


class Work(NamedTuple):
    inputs: str
    """The sizes of each. The first axis of the first is that of the result too."""
    ours: Callable[..., Results]
    torchs: Callable[..., Results]
    products: int = 0
    """On tensor cores, where the depth suits them."""
    instructions: int = 0
    """Elsewhere, for each pair, beside two for each term."""


def _scores(x: Tensor, y: Tensor) -> Tensor:
    return torch.addmm(y.square().sum(1), x, y.T, alpha=-2)


def _over_pairs(statistic: str, term: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Of points in three dimensions. A term has a y's own number, and the squared distance."""

    def value(v: Tensor, *c: Tensor) -> Tensor:
        return term(v, (c[0] - c[3]) ** 2 + (c[1] - c[4]) ** 2 + (c[2] - c[5]) ** 2)

    def function(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return tt.reduce((v, *x[:, None].unbind(2), *y.unbind(1)), [statistic], 1, map=value)[0]

    return function


def _with_gradients(loss: Callable[..., Tensor]) -> Callable[..., Results]:
    def step(*inputs: Tensor) -> Results:
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        result = loss(*leaves).sum()
        return result.detach(), *torch.autograd.grad(result, [x for x in leaves if x.requires_grad])

    return step


def _logits(x: Tensor, w: Tensor) -> Tensor:
    return (x @ w.T).to(torch.promote_types(x.dtype, torch.float32))


def _squared_distances(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, None] - y).square().sum(2)


_WORK = {
    "nearest": Work(
        "nd md", lambda x, y: tt.nearest(x, y).indices, lambda x, y: _scores(x, y).argmin(1), 1, 2
    ),
    "ten_nearest": Work(
        "nd md",
        lambda x, y: tt.nearest(x, y, 10).indices,
        lambda x, y: _scores(x, y).topk(10, largest=False).indices,
        1,
    ),
    "product_logsumexp": Work(
        "nd md",
        lambda x, y: tt.matmul(x, y.T, reduce="logsumexp", dim=1),
        lambda x, y: (x @ y.T).logsumexp(1),
        1,
    ),
    "maxsim": Work(
        "bld qd",
        lambda d, q: tt.einsum("qd,bld->bql", q, d, reduce="amax", dim=2),
        lambda d, q: torch.einsum("qd,bld->bql", q, d).amax(2),
        1,
    ),
    "linear_cross_entropy": Work(
        "nd md n",
        _with_gradients(tt.linear_cross_entropy),
        _with_gradients(lambda x, w, target: F.cross_entropy(_logits(x, w), target)),
        3,
    ),
    "gaussian_sum": Work(
        "nd md m",
        _over_pairs("sum", lambda v, square: v * torch.exp(-square)),
        lambda x, y, v: (v * torch.exp(-_squared_distances(x, y))).sum(1),
        instructions=2,
    ),
    "sinkhorn": Work(
        "nd md m",
        _with_gradients(_over_pairs("logsumexp", torch.sub)),
        _with_gradients(lambda x, y, g: (g - _squared_distances(x, y)).logsumexp(1)),
        instructions=2,
    ),
    "cdist1": Work("nd md", lambda x, y: tt.cdist(x, y, 1), lambda x, y: torch.cdist(x, y, 1)),
    "max_plus": Work(
        "bnd bdm",
        lambda a, b: tt.matmul(a, b, semiring="max-plus"),
        lambda a, b: (a[..., None] + b[:, None]).amax(2),
    ),
    "log_product": Work(
        "bnd bdm",
        lambda a, b: tt.matmul(a, b, semiring="log"),
        lambda a, b: (a[..., None] + b[:, None]).logsumexp(2),
    ),
}
_WITH_GRADIENTS = "linear_cross_entropy", "sinkhorn"
_SCALED = "linear_cross_entropy", "product_logsumexp"


class _Neighbours(NamedTuple):
    """Indices are judged by their distances, since either of two near equals is right."""

    x: Tensor
    y: Tensor
    distances: Expectation

    def error(self, indices: Tensor) -> float:
        return self.distances.error(self._distances(indices))

    def admits(self, indices: Tensor) -> bool:
        return self.distances.admits(self._distances(indices))

    def _distances(self, indices: Tensor) -> Tensor:
        return (self.x[:, None].double() - self.y[indices.view(len(self.x), -1)]).norm(dim=2)


@dataclass(frozen=True)
class FusedCase:
    name: str
    family: str
    op: str
    sizes: tuple[tuple[str, int], ...]
    dtype: torch.dtype

    @property
    def work(self) -> Work:
        return _WORK[self.op]

    def inputs(self, device: torch.device) -> list[Tensor]:
        sizes, terms = dict(self.sizes), self.work.inputs.split()
        inputs = [torch.randn([sizes[k] for k in t], device=device).to(self.dtype) for t in terms]
        if self.op in _SCALED:
            inputs[1] /= math.sqrt(sizes["d"])
        if self.op == "linear_cross_entropy":
            inputs[2] = torch.randint(sizes["m"], (sizes["n"],), device=device)
        return inputs

    def call(self, *inputs: Tensor) -> Results:
        return self.work.ours(*inputs)

    def call_torch(self, *inputs: Tensor) -> Results:
        return self.work.torchs(*inputs)

    def expect(self, *inputs: Tensor) -> list[Any]:
        """Errors are relative to a result's largest element, but a distance's to itself."""
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        if "nearest" in self.op:
            count = 10 if self.op == "ten_nearest" else 1
            least = self._in_parts(lambda *xy: torch.cdist(*xy).topk(count, 1, False)[0], wide)
            return [_Neighbours(inputs[0], inputs[1], Expectation(least, least, least * 2**-18))]
        is_whole = self.op in _WITH_GRADIENTS
        references = self.call_torch(*wide) if is_whole else self._in_parts(self.call_torch, wide)
        relative = max(torch.finfo(self.dtype).eps, 2**-18)
        scales = [(reference, reference.abs().max()) for reference in as_tuple(references)]
        return [Expectation(reference, scale, relative * scale) for reference, scale in scales]

    def _in_parts(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Tensor:
        sizes, terms = dict(self.sizes), self.work.inputs.split()
        axis = terms[0][0]
        others = (
            math.prod(sizes.values()) // sizes[axis] // (sizes["d"] if self.work.products else 1)
        )
        step = max(_REFERENCE_ELEMENTS // others, 1)
        parts = (
            [x[i : i + step] if t[0] == axis else x for x, t in zip(inputs, terms, strict=True)]
            for i in range(0, sizes[axis], step)
        )
        return torch.cat([function(*part) for part in parts])


def cases() -> list[FusedCase]:
    entries = json.loads((Path(__file__).parent / "workloads" / "fused.json").read_bytes())
    listed = [
        FusedCase(
            e["name"], "fused", e["op"], tuple(e["sizes"].items()), getattr(torch, e["dtype"])
        )
        for e in entries
    ]
    search, clouds = (("n", 2048), ("m", 10**6), ("d", 128)), (("n", 20000), ("m", 20000), ("d", 3))
    return [
        *listed,
        FusedCase("ten_nearest", "ten_nearest", "ten_nearest", search, torch.float16),
        FusedCase("sinkhorn", "sinkhorn", "sinkhorn", clouds, torch.float32),
    ]


AnyCase = Case | FusedCase | SegmentCase
