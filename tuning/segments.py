"""The cases of `workloads/segments.json`: reductions by offsets, and by groups in any order."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import tritensor as tt
from tritensor.tools import cases
from tritensor.tools.cases import Expectation, Results

_SKEWS = {"even": 1, "skewed": 4}
_sorted_before = WeakIdKeyDictionary()


@dataclass(frozen=True)
class SegmentCase:
    name: str
    family: str
    """"offsets", "shuffled", or "sorted_before" for a `tt.Groups` that is not timed."""
    op: str
    rows: int
    width: int
    groups: int
    skew: int
    dtype: torch.dtype

    def inputs(self, device: torch.device) -> list[Tensor]:
        x = torch.randn(self.rows, self.width, device=device).to(self.dtype)
        shares = torch.rand(self.rows, dtype=torch.float64, device=device) ** self.skew
        index = (self.groups * shares).long()
        if self.family == "offsets":
            return [x, tt.Groups(index, self.groups).offsets]
        if self.family == "sorted_before":
            _sorted_before[index] = tt.Groups(index, self.groups)
        return [x, index]

    def call(self, x: Tensor, index: Tensor) -> Results:
        options: dict[str, Any] = {"initial": -math.inf} if self.op == "amax" else {}
        if self.family == "shuffled":
            options |= {"groups": index, "group_count": self.groups}
        else:
            options |= (
                {"offsets": index}
                if self.family == "offsets"
                else {"groups": _sorted_before[index]}
            )
        return getattr(tt, self.op)(x, 0, **options)

    def call_torch(self, x: Tensor, index: Tensor) -> Tensor:
        if self.family == "offsets":
            return torch.segment_reduce(x, self.op.removeprefix("a"), offsets=index, unsafe=True)
        nothing = {"sum": 0, "mean": math.nan, "amax": -math.inf}[self.op]
        result = x.new_full((self.groups, self.width), nothing)
        if self.op == "sum":
            return result.index_add_(0, index, x)
        return result.index_reduce_(0, index, x, self.op, include_self=False)

    def expect(self, x: Tensor, index: Tensor) -> list[Expectation]:
        reference, scale = (self.call_torch(each, index) for each in (x.double(), x.double().abs()))
        relative = 0 if self.op == "amax" else 16 * torch.finfo(torch.float32).eps
        return [cases.expect(reference, scale.abs(), relative, self.dtype)]


def all_cases() -> list[SegmentCase]:
    entries = json.loads((Path(__file__).parent / "workloads" / "segments.json").read_bytes())
    listed = [
        SegmentCase(
            **{field: e[field] for field in ("name", "op", "rows", "width", "groups")},
            family=e["order"],
            skew=_SKEWS[e["lengths"]],
            dtype=getattr(torch, e["dtype"]),
        )
        for e in entries
    ]
    shuffled = (case for case in listed if case.family == "shuffled")
    return [*listed, *[replace(case, family="sorted_before") for case in shuffled]]
