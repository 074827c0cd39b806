"""The benchmark's cases: those of the files in `workloads/`, and fresh random ones."""

import json
import math
import random
import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

import tritensor
from tritensor.tools.cases import ContractionCase, Expectation, ReductionCase, Results
from tritensor.tools.slice_cases import SCANS, Case, SliceCase

_FOLDER = Path(__file__).parent / "workloads"
_MIB = 2**20


@triton.jit
def squared_difference(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return (x - y) * (x - y)


@triton.jit
def _square(value: tl.tensor, index: tl.tensor) -> tl.tensor:
    return value * value


@triton.jit
def _add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


_SUM_OF_SQUARES = tritensor.Reducer(identity=0, lift=_square, combine=_add)


@dataclass(frozen=True)
class SquaredErrorCase(ReductionCase):
    """The sum of squared differences of two inputs, by a map applied on load."""

    def inputs(self, device: torch.device) -> list[Tensor]:
        return super().inputs(device) + super().inputs(device)

    def call(self, *inputs: Tensor) -> Results:
        return tritensor.reduce(inputs, ["sum"], self.dim, map=squared_difference)

    def call_torch(self, *inputs: Tensor) -> Results:
        return super().call_torch((inputs[0] - inputs[1]).square())

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        return _expect_squares(self, inputs[0].double() - inputs[1].double())


@dataclass(frozen=True)
class CustomReducerCase(ReductionCase):
    """The sum of squares, by a reducer as a user would write it."""

    def call(self, *inputs: Tensor) -> Results:
        return tritensor.reduce(inputs, [_SUM_OF_SQUARES], self.dim)

    def call_torch(self, *inputs: Tensor) -> Results:
        return super().call_torch(inputs[0].square())

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        return _expect_squares(self, inputs[0])


def _expect_squares(case: ReductionCase, terms: Tensor) -> list[Expectation]:
    """Terms of one sign do not cancel, so errors are relative to their sum, as for a norm."""
    (norm,) = replace(ReductionCase(**vars(case)), op="norm").expect(terms)
    square = norm.reference.square()
    return [Expectation(square, square, 2 * norm.reference * norm.tolerance)]


_SPECIAL_VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "one NaN": lambda a: a[3, 5].fill_(torch.nan),
    "-inf mask": lambda a: a.masked_fill_(a > 0.5, -torch.inf),
    "-1e30 mask": lambda a: a.masked_fill_(a > 0.5, -1e30),
    "results near 1e23": lambda a: a.mul_(1e21),
}


@dataclass(frozen=True)
class SpecialValuesCase(ContractionCase):
    values: str = ""
    """What the first operand holds."""

    def inputs(self, device: torch.device) -> list[Tensor]:
        a, b = super().inputs(device)
        _SPECIAL_VALUES[self.values](a)
        return [a, b]


def special_values() -> list[Case]:
    return [
        SpecialValuesCase(
            f"{values}, {m}x{m}x{k}",
            "special_values",
            "mk,kn->mn",
            (("m", m), ("n", m), ("k", k)),
            torch.float32,
            values=values,
        )
        for values in _SPECIAL_VALUES
        for m, k in ((1024, 16384), (4096, 4096))
    ]


def reductions() -> list[Case]:
    return [
        ReductionCase(
            entry["name"],
            entry["family"],
            entry["op"],
            tuple(entry["shape"]),
            entry["dim"] and tuple(entry["dim"]),
            getattr(torch, entry["dtype"]),
            entry["layout"],
        )
        for entry in json.loads((_FOLDER / "reductions.json").read_bytes())
    ]


def composed() -> list[Case]:
    """Several statistics from one read, a map over two inputs and a user's reducer, by path."""
    cases: list[Case] = []
    for path, dim in (("full", None), ("inner", (1,)), ("outer", (0,))):
        for name in ("float32", "bfloat16"):
            dtype = getattr(torch, name)
            shape = (2**15 // dtype.itemsize, 8192)
            op = "mean+var+amin+amax"
            cases += [
                ReductionCase(f"statistics-{name}-{path}", "statistics", op, shape, dim, dtype),
                SquaredErrorCase(f"squared_error-{name}-{path}", "map", "sum", shape, dim, dtype),
                CustomReducerCase(f"custom-{name}-{path}", "custom", "sum", shape, dim, dtype),
            ]
    return cases


def contractions() -> list[Case]:
    cases = [
        ContractionCase(
            f"{entry['name']}-{dtype}",
            entry["family"],
            entry["equation"],
            tuple(entry["sizes"].items()),
            getattr(torch, dtype),
        )
        for entry in json.loads((_FOLDER / "contractions.json").read_bytes())
        for dtype in entry["dtypes"]
    ]
    into_out = [
        replace(case, name=f"{case.name}-out", family="tccg_out", contiguous_result=True)
        for case in cases
        if case.family == "tccg"
    ]
    return [*cases, *into_out]


@dataclass(frozen=True)
class TrainingCase(SliceCase):
    """With the backward pass. The last input is the result's gradient."""

    def inputs(self, device: torch.device) -> list[Tensor]:
        inputs = super().inputs(device)
        is_loss = self.op == "cross_entropy"
        return [*inputs, inputs[0].new_ones(()) if is_loss else torch.randn_like(inputs[0])]

    def call(self, *inputs: Tensor) -> Results:
        return _gradients(super().call, *inputs)

    def call_torch(self, *inputs: Tensor) -> Results:
        return _gradients(super().call_torch, *inputs)

    def expect(self, *inputs: Tensor) -> list[Expectation]:
        """As in torch, a softmax's gradient is found from its rounded result."""
        references = self.call_torch(*[x.double() if x.is_floating_point() else x for x in inputs])
        rounded = torch.finfo(self.dtype).eps / torch.finfo(torch.float32).eps
        roundings = 64 + rounded * (self.op == "softmax")
        return [self.expectation(each, each.abs().max(), roundings) for each in references]


def _gradients(function: Callable[..., Any], *inputs: Tensor) -> Results:
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs[:-1]]
    return torch.autograd.grad(
        function(*leaves), [x for x in leaves if x.requires_grad], inputs[-1]
    )


def slices() -> list[Case]:
    """Scans and normalisations, and the latter again with their backward passes."""
    return [
        kind(
            e["name"],
            family,
            e["op"],
            tuple(e["shape"]),
            e["dim"],
            getattr(torch, e["dtype"]),
            e["layout"],
        )
        for kind, family, file in (
            (SliceCase, "scan", "scans.json"),
            (SliceCase, "normalisation", "normalisations.json"),
            (TrainingCase, "normalisation_training", "normalisations.json"),
        )
        for e in json.loads((_FOLDER / file).read_bytes())
    ]


def random_slices(count: int, seed: int) -> list[Case]:
    """That many scans and as many normalisations, of 16 to 256 MiB."""
    rng = random.Random(seed)
    normalisations = ("softmax", "log_softmax", "normalize", "layer_norm", "rms_norm")
    cases: list[Case] = []
    for family, ops in (("random_scan", SCANS), ("random_normalisation", normalisations)):
        for number in range(count):
            name, op = rng.choice(["float32", "float32", "bfloat16", "float16"]), rng.choice(ops)
            dtype, rank = getattr(torch, name), rng.randint(1 + op.endswith("_norm"), 4)
            shape = _random_shape(rng, rank, _log_uniform(rng, 16, 256) * _MIB / dtype.itemsize)
            dim, layout = rng.randrange(op.endswith("_norm"), rank), _random_layout(rng, rank)
            label = f"{number}-{op}-{name}-{'x'.join(map(str, shape))}-d{dim}-{layout}"
            cases.append(SliceCase(label, family, op, shape, dim, dtype, layout))
    return cases


def random_reductions(count: int, seed: int) -> list[Case]:
    """Of 16 to 512 MiB; about half of the extents are odd or otherwise unaligned."""
    rng = random.Random(seed)
    floating = ["sum", "mean", "amax", "amin", "argmax", "var", "norm", "logsumexp"]
    ops = dict.fromkeys(["float32", "bfloat16", "float16"] * 2 + ["float64"], floating)
    ops |= {"int32": ["sum", "amax", "argmax"], "uint8": ["sum", "amin"], "bool": ["any", "sum"]}
    cases: list[Case] = []
    for number in range(count):
        (name,) = rng.choices(list(ops), weights=[3, 3, 3, 1, 1, 1, 1])
        dtype, op, rank = getattr(torch, name), rng.choice(ops[name]), rng.randint(1, 4)
        shape = _random_shape(rng, rank, _log_uniform(rng, 16, 512) * _MIB / dtype.itemsize)
        reduced = 1 if op == "argmax" else rng.randint(1, max(rank - 1, 1))
        dim = None if rng.random() < 0.1 else tuple(sorted(rng.sample(range(rank), reduced)))
        layout = _random_layout(rng, rank)
        axes = "all" if dim is None else "".join(map(str, dim))
        label = f"{number}-{op}-{name}-{'x'.join(map(str, shape))}-d{axes}-{layout}"
        cases.append(ReductionCase(label, "random_reduction", op, shape, dim, dtype, layout))
    return cases


def random_contractions(count: int, seed: int) -> list[Case]:
    """With one to three axes in each group, in any order, and tensors of at most 256 MiB."""
    rng = random.Random(seed)
    cases: list[Case] = []
    while len(cases) < count:
        name = rng.choice(["bfloat16", "float16", "float32", "float32", "float64"])
        totals = [rng.choice([1, _log_uniform(rng, 2, 256)])]
        totals += [_log_uniform(rng, 8, limit) for limit in (2**17, 2**13, 2**13)]
        letters, groups = iter(string.ascii_lowercase), []
        sizes: dict[str, int] = {}
        for total in totals:
            rank = 0 if total == 1 else rng.randint(1, min(3, max(int(math.log(total, 8)), 1)))
            group = {next(letters): size for size in _random_shape(rng, rank, total)}
            sizes |= group
            groups.append("".join(group))
        batch, m, n, k = groups
        terms = [
            "".join(rng.sample(t, len(t))) for t in (batch + m + k, batch + n + k, batch + m + n)
        ]
        dtype = getattr(torch, name)
        largest = (
            max(math.prod(sizes[letter] for letter in term) for term in terms) * dtype.itemsize
        )
        if 8 * _MIB <= largest <= 256 * _MIB and math.prod(sizes.values()) < 2**37:
            equation = f"{terms[0]},{terms[1]}->{terms[2]}"
            layouts = tuple(rng.choices(["contiguous", "transposed", "sliced"], [2, 1, 1], k=2))
            label = f"{len(cases)}-{equation}-{'x'.join(map(str, sizes.values()))}-{name}"
            cases.append(
                ContractionCase(
                    label, "random_contraction", equation, tuple(sizes.items()), dtype, layouts
                )
            )
    return cases


def _random_layout(rng: random.Random, rank: int) -> str:
    layouts = ["contiguous", "contiguous", "transposed", "sliced", "channels_last"]
    return rng.choice(layouts if rank == 4 else layouts[:-1])


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _random_shape(rng: random.Random, rank: int, elements: float) -> tuple[int, ...]:
    shape = []
    for remaining in range(rank, 0, -1):
        size = elements ** (rng.uniform(0.3, 1.6) / remaining if remaining > 1 else 1)
        multiple = rng.choice([1, 16]) if size > 32 else 1
        shape.append(max(round(size / multiple) * multiple, 2))
        elements /= shape[-1]
    return tuple(rng.sample(shape, rank))
