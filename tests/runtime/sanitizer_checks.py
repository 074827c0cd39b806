"""Runs every kernel on ragged and misaligned inputs, for `compute-sanitizer` to watch.

Each input ends where its storage ends, so that one element too many is an error.
"""

import math
import operator

import torch
from support import DEVICE

import tritensor as tt
from tritensor.core.device import describe
from tritensor.engine import dispatch
from tritensor.engine.planning import make_plan
from tritensor.ops.contract.plan import costs, planner
from tritensor.ops.contract.problem import arithmetic

kernels = set()
torch.autograd.set_multithreading_enabled(False)  # An interceptor sees only its thread.


def ragged(*shape, dtype, lead):
    storage = torch.randn(lead + math.prod(shape)).to(DEVICE, dtype)
    return storage[lead:].view(shape)


def note_kernels(problem, inputs):
    launches = make_plan(problem, describe(inputs[0].device)).program.launches
    kernels.update(launch.kernel.__name__ for launch in launches)


run = dispatch.intercepting(note_kernels)(operator.call)

for dtype, lead, shape in (
    (torch.int8, 3, (2003, 49)),
    (torch.bfloat16, 1, (5, 50257)),
    (torch.float32, 0, (40009, 3)),
    (torch.float32, 4, (301, 260)),
):
    x = ragged(*shape, dtype=dtype, lead=lead)
    for dim in (None, 0, 1):
        run(tt.reduce, x, ("sum", "argmax" if lead else "var"), dim)
    for dim in (0, 1) if dtype.is_floating_point else ():
        results = tt.reduce(leaf := x.detach().requires_grad_(), ("var", "amax"), dim)
        run(torch.autograd.grad, results, leaf, results)
        run(tt.softmax, x, dim)
    for dim in (0, 1):
        run(tt.cumsum, x, dim, reverse=lead > 1)
    index = torch.arange(len(x), device=DEVICE) ** 2 // len(x)
    for count in (3, 100):
        run(tt.sum, x, 0, groups=index % count, group_count=count)
    run(tt.argmax, x, 0, offsets=torch.tensor([1, 1, len(x)], device=DEVICE))
result = tt.layer_norm(leaf := x.detach().requires_grad_(), 260, leaf[-1], leaf[-2])
run(torch.autograd.grad, result, leaf, result)
run(tt.cross_entropy, x, x.argmax(1))
for dim in (0, 1):
    peaks, _ = tt.max(leaf := ragged(37, 259, dtype=torch.bfloat16, lead=1).requires_grad_(), dim)
    run(torch.autograd.grad, peaks, leaf, peaks)
with tt.batch_invariant():
    run(tt.logsumexp, x, 0, where=x > 0)

costs.is_thin = lambda problem: False
arithmetic._SMALL_PRODUCTS = planner._TMA_PRODUCTS = 0
for dtype, lead, (m, n, k), strategy in (
    (torch.bfloat16, 1, (131, 67, 2053), costs.Strategy()),
    (torch.bfloat16, 0, (136, 72, 264), costs.Strategy()),
    (torch.float64, 1, (70, 33, 45), costs.Strategy((True, False))),
    (torch.float32, 1, (131, 67, 77), costs.Strategy()),
    (torch.float32, 3, (131, 67, 301), costs.Strategy((True, True), scales=True)),
):
    costs.choose_strategy = lambda problem, device, forced=strategy: forced
    dispatch.forget_plans()
    a, b = ragged(m, k, dtype=dtype, lead=lead), ragged(k, n, dtype=dtype, lead=lead)
    run(tt.matmul, a, b)
    a[-1, -1], b[-1] = 1e36, 0  # For the review and the repair.
    run(tt.matmul, a, b)
costs.choose_strategy = lambda problem, device: costs.Strategy()
for dtype, lead, depth in ((torch.float16, 0, 64), (torch.float32, 1, 67)):
    x, y = ragged(131, depth, dtype=dtype, lead=lead), ragged(301, depth, dtype=dtype, lead=lead)
    y[-1, -1] = math.inf  # For the repair, and the search by differences.
    run(tt.cdist, x, y)
    run(tt.nearest, x, y, 2)
if DEVICE.type == "cuda":
    torch.cuda.synchronize()
print(*sorted(kernels))
