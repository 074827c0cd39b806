"""Maps and epilogues that are written in plain torch."""

import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_close, check_derivatives, gradients, random, tensor, wide

import tritensor as tt
from tritensor.engine.explaining import problems_of

UNARY = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor frac "
    "isfinite isinf isnan lgamma log log10 log1p log2 logit neg reciprocal relu round "
    "rsqrt sigmoid sign signbit sin sinh sqrt square tan tanh trunc"
)
BINARY = "atan2 copysign div fmax fmin fmod hypot logaddexp maximum minimum pow remainder xlogy"
ACTIVATIONS = "elu gelu hardswish hardtanh leaky_relu logsigmoid mish silu softplus"
FUNCTIONS = {
    **{name: lambda x, y, name=name: getattr(x, name)() for name in UNARY.split()},
    **{name: getattr(torch, name) for name in BINARY.split()},
    **{name: lambda x, y, name=name: getattr(F, name)(x) for name in ACTIVATIONS.split()},
    "clamp": lambda x, y: x.clamp(-1, 2),
    "nan_to_num": lambda x, y: x.nan_to_num(1, 2, 3),
    "conditions": lambda x, y: torch.where((x > 0) & ~(y <= 1) | (x == y), x, -0.0),
    "floor division": lambda x, y: x // y,
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none"),
    "in place": lambda x, y: x.mul_(2).masked_fill_(y > 0, 0.1) + x,
    "powers": lambda x, y: x**3 + 2**y - y**-2,
    "rounding": lambda x, y: x.half().to(x) + y.bfloat16(),
    "constant": lambda x, y: torch.ones_like(x),
    "numpy": lambda x, y: np.float32(0.5) * x,
}
VALUES = [-math.inf, -7.5, -1, -0.3, -0.0, 0, 1e-9, 0.5, 1, 2.5, 3, 20, math.inf, math.nan]


def each(function, *inputs):
    """The map alone: a sum along an axis of one element."""
    inputs = [x[..., None] if isinstance(x, torch.Tensor) else x for x in inputs]
    return tt.reduce(inputs, "amax", -1, map=function)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_operation_is_torchs(name, dtype):
    x, y = (t.contiguous() for t in torch.meshgrid(*[tensor(VALUES, dtype)] * 2, indexing="ij"))
    expected = FUNCTIONS[name](wide(x).clone(), wide(y).clone())
    expected = expected.where(expected.to(dtype).isfinite(), expected * math.inf).to(expected)
    found = each(FUNCTIONS[name], x, y)
    assert found.dtype == FUNCTIONS[name](x.clone(), y).dtype
    # exp(20) is sensitive to one rounding of its argument by twenty of its own.
    assert_close(found, expected, expected.double().abs() + 1e-2, roundings=24)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * y + 3,
        lambda x, y: x // y - x % y,
        lambda x, y: x ^ y | ~x & 5,
        lambda x, y: (x > y) + (x == 0),
        lambda x, y: -(x.abs() ** 2),
        lambda x, y: x / y,
    ],
)
def test_integers_wrap_and_round_as_in_torch(function, dtype):
    x, y = random(200, dtype=dtype), random(200, dtype=dtype) | 1
    found, expected = each(function, x, y), function(x, y)
    assert found.dtype == expected.dtype and torch.equal(found, expected)


def gaussian(x, y, width):
    return torch.exp(-((x - y) ** 2) / width)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_a_number_has_no_precision_and_compiles_nothing(dtype):
    x, y = random(30, 1, dtype=dtype), random(70, dtype=dtype)
    maps = set()
    for width in (0.7, 3.1, np.float32(2)):
        result = tt.reduce((x, y, width), "sum", 1, map=gaussian)
        assert result.dtype == dtype
        assert_close(result, gaussian(wide(x), wide(y), float(width)).sum(1))
        (problem,) = problems_of(tt.reduce, (x, y, width), "sum", 1, map=gaussian)
        maps.add(problem.computation.map)
    assert len(maps) == 1


class Scaled(torch.nn.Module):
    factor = 1.0

    def forward(self, x):
        return 1 / (x * self.factor)


@pytest.mark.parametrize("compiled", [False, True])
def test_what_a_function_reads_is_never_stale(compiled):
    torch.compiler.reset()
    x, module, weight = tensor([1, 2]), Scaled(), tensor([1, 1])

    def call(x):
        return tt.reduce(x, "sum", map=lambda x: module(x) - weight)

    call = torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call
    for module.factor in (2.0, 4.0, 0.0, -0.0, 1):
        weight += 1
        assert call(x) == (module(x) - weight).sum()


def test_a_backward_pass_keeps_its_constants():
    x, factor = random(5).requires_grad_(), 2
    total = tt.reduce(x, "sum", map=lambda x: x * factor)
    factor = 3
    assert (torch.autograd.grad(total, x)[0] == 2).all()


@pytest.mark.parametrize("statistic", ["sum", "logsumexp", "std", "amax", "prod", "vector_norm"])
def test_derivatives_in_both_modes_and_again(statistic):
    def call(x, y):
        return tt.reduce((x, 0.7), statistic, 1, map=lambda x, t: (x * y).tanh() / t)

    x, y = random(2, 1, dtype=torch.float64), random(3, dtype=torch.float64)
    y[0] *= statistic != "prod"
    check_derivatives(call, x, y)


def test_a_third_derivative_under_a_mask():
    x, mask = tensor([0.5, -1, 2], torch.float64), tensor([1, 0, 1], torch.bool)
    function = lambda x: tt.reduce(x, "sum", map=lambda x: x * x.log(), where=mask)  # noqa: E731
    for _ in range(3):
        derivative = torch.func.grad(function)
        function = lambda x, derivative=derivative: derivative(x).sum()  # noqa: E731
    assert_close(derivative(x), wide(tensor([-4, 0, -0.25])))


def test_a_gradient_never_stores_the_broadcast():
    def loss(x, y):
        return tt.reduce((x, y, 2.0), "logsumexp", 1, map=gaussian).sum()

    class Largest(torch.utils._python_dispatch.TorchDispatchMode):
        bytes = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            for t in torch.utils._pytree.tree_leaves(result):
                self.bytes = max(self.bytes, t.untyped_storage().nbytes())
            return result

    x, y = random(50, 1), random(60)
    with Largest() as largest:
        found = torch.func.grad(loss, (0, 1))(x, y)
    assert largest.bytes <= 8 * 60
    expected = torch.func.grad(lambda *t: gaussian(*t, 2).logsumexp(1).sum(), (0, 1))(
        wide(x), wide(y)
    )
    for gradient, reference in zip(found, expected, strict=True):
        assert_close(gradient, reference, 1)


def test_an_epilogue():
    def layer(x, w, bias):
        return tt.matmul(
            x, w, epilogue=lambda y, cap: cap * F.gelu(y + bias), epilogue_inputs=[3.0]
        )

    inputs = random(70, 40), random(40, 33), random(33)
    reference = lambda x, w, bias: 3 * F.gelu(x @ w + bias)  # noqa: E731
    assert_close(layer(*inputs), reference(*map(wide, inputs)), 100)
    pairs = zip(gradients(layer, *inputs), gradients(reference, *map(wide, inputs)), strict=True)
    for found, expected in pairs:
        assert_close(found, expected, 200)
    check_derivatives(layer, *[random(*s, dtype=torch.float64) for s in ((2, 3), (3, 2), (2,))])


def test_compiled_with_gradients_and_exported():
    class Pool(torch.nn.Module):
        def forward(self, x, y):
            return tt.reduce((x, 2.0), "logsumexp", 1, map=lambda x, t: -((y - x) ** 2) / t)

    x, y, file = random(6, 1), random(9), io.BytesIO()
    compiled = torch.compile(Pool(), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled, x, y), gradients(Pool(), x, y))
    torch.export.save(torch.export.export(Pool(), (x, y)), file)
    assert_close(torch.export.load(file).module()(x, y), (-(wide(y - x) ** 2) / 2).logsumexp(1), 4)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x - x.mean(), "mean"),
        (lambda x: x.cumsum(0), "cumsum"),
        (lambda x: x.flip(0), "flip"),
        (lambda x: x.softmax(0), "softmax"),
        (lambda x: x[0], "indexing"),
        (lambda x: x / x.shape[0], "shape"),
        (lambda x: x / x.numel(), "numel"),
        (lambda x: x * x.size(0), "size"),
        (lambda x: x if x > 0 else -x, "condition"),
        (lambda x: x * x.item(), "item"),
        (lambda x: math.exp(x), "math"),
        (lambda x: x + torch.rand_like(x), "rand_like"),
        (lambda x: torch.stack([x, x]), "stack"),
        (torch.digamma, "digamma"),
        (StraightThrough.apply, "autograd.Function"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(function, named):
    with pytest.raises(NotImplementedError, match=named):
        tt.reduce(torch.ones(2, device=DEVICE), "sum", map=function)
