"""Draws the tensors, configurations and routes of the property tests."""

import math
from math import inf, nan

import torch
from hypothesis import strategies as st
from support import DEVICE, random

import tritensor as tt
from tritensor.core import dtypes
from tritensor.core.device import INTERPRETED
from tritensor.engine import dispatch, fitting
from tritensor.engine.planning import make_plan

VALUES = 3000 if INTERPRETED else 60000
SEEDS = st.integers(0, 2**31)
SPECIAL = st.lists(st.sampled_from([nan, inf, -inf, 0.0, -0.0]), max_size=3)


def sizes(rng, count, total, unit):
    """A strategy for each size, near a share of `total`. Its power of two stays the same."""
    shares = [rng.random() + 0.2 for _ in range(count)]
    typical = [round(total ** (share / sum(shares)) / unit / 2) for share in shares]
    return [st.integers(n, n + n // 3 + 1).map(lambda n: (2 * n + 1) * unit) for n in typical]


def view(data, shape, order, dtype, unit, padded):
    """With its axes in `order` in memory, among values that would spoil any result."""
    lead, padding = (data.draw(st.integers(0, 3)) * 16 + unit % 16 for _ in range(2))
    stored = [shape[axis] for axis in order]
    stored[-1] += (padding + unit) * padded
    storage = torch.full([lead + math.prod(stored)], 0 if dtype == torch.bool else 112).to(
        DEVICE, dtype
    )
    x = storage[lead:].view(stored)[..., : shape[order[-1]]]
    return x.permute([order.index(axis) for axis in range(len(shape))])


def fill(data, x, special):
    torch.manual_seed(data.draw(SEEDS))
    values = random(*x.shape, dtype=x.dtype)
    if x.is_floating_point() and x.dtype not in dtypes.FLOAT8:
        for value in data.draw(special):
            values.view(-1)[data.draw(st.integers(0, x.numel() - 1))] = value
    return x.copy_(values)


def use_candidate(monkeypatch, number):
    def plan(problem, device):
        candidates = problem.candidates(device)
        return make_plan(problem, device, candidates[number % len(candidates)])

    monkeypatch.setattr(fitting, "make_plan", plan)
    dispatch.forget_plans()


def route(data, function):
    """`function` as it is called. A graph is traced at other sizes than it then gets."""
    name = data.draw(st.sampled_from(["plain", "plain", "plain", "invariant", "compiled"]))
    if name != "compiled":
        return tt.batch_invariant()(function) if name == "invariant" else function

    def compiled(*inputs):
        torch.compiler.reset()
        graph = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
        graph(*map(smaller, inputs))
        return graph(*inputs)

    return compiled


def smaller(x):
    part = x.detach()[tuple(slice(min(n, n // 3 + 2)) for n in x.shape)]
    return part.requires_grad_(x.requires_grad)
