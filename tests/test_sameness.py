"""What a cache or a compiler takes for the same function or number is the same."""

import math
import runpy
import types

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import DEVICE, H100, meta, random, run_python, tensor

import tritensor as tt
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.runtime.signatures import specialisation

FACTOR = tl.constexpr(2)
settings = types.ModuleType("settings")
settings.FACTOR = tl.constexpr(2)
TABLE, ARRAY, OPTIONS = {"factor": 2}, np.full(1, 2.0), types.SimpleNamespace(factor=2)


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def scale(x):
    return x * FACTOR


@triton.jit
def through_a_helper(x):
    return scale(x)


@triton.jit
def through_a_module(x):
    return x * settings.FACTOR


@triton.constexpr_function
def look_up():
    return TABLE["factor"]


@triton.jit
def through_a_table(x):
    return x * look_up()


@triton.constexpr_function
def first_element():
    return float(ARRAY[0])


@triton.jit
def through_an_array(x):
    return x * first_element()


@triton.constexpr_function
def factor_of(options):
    return options.factor


@triton.constexpr_function
def option():
    return factor_of(OPTIONS)


@triton.jit
def through_an_object(x):
    return x * option()


@triton.jit
def slope(x):
    return x * 0 + FACTOR


@triton.jit
def lift_scaled(value, index):
    return value * FACTOR


SCALED_SUM = tt.Reducer(identity=0, lift=lift_scaled, combine=add)


def scaled_sum(factor):
    factor = tl.constexpr(factor)

    @triton.jit
    def helper(value):
        return value * factor

    @triton.jit
    def lift(value, index):
        return helper(value)

    return tt.Reducer(identity=0, lift=lift, combine=add)


@pytest.fixture
def set_factor(monkeypatch):
    def set_to(factor):
        monkeypatch.setitem(globals(), "FACTOR", tl.constexpr(factor))
        monkeypatch.setattr(settings, "FACTOR", tl.constexpr(factor))
        monkeypatch.setitem(TABLE, "factor", factor)
        monkeypatch.setattr(OPTIONS, "factor", factor)
        ARRAY[0] = factor

    return set_to


@pytest.fixture(params=["eager", "compiled"])
def interface(request):
    torch.compiler.reset()
    if request.param == "eager":
        return lambda function: function
    return lambda function: torch.compile(function, backend="aot_eager", fullgraph=True)


def test_two_reducers_from_one_factory_in_one_call():
    ones = torch.ones(100, device=DEVICE)
    assert [result.item() for result in tt.reduce(ones, (scaled_sum(2), scaled_sum(3)))] == [
        200,
        300,
    ]


def test_equal_functions_share_their_kernels():
    def kernels(reducer):
        (problem,) = problems_of(tt.reduce, meta(100), reducer)
        return set(map(specialisation, make_plan(problem, H100).program.launches))

    assert kernels(scaled_sum(2)) == kernels(scaled_sum(2)) != kernels(scaled_sum(2.0))


def test_a_combine_that_is_defined_again_as_in_a_notebook(tmp_path):
    reducers = []
    for cell, body in enumerate(("a + b", "tl.maximum(a, b)")):
        source = f"@triton.jit\ndef combine(a, b):\n    return {body}\n"
        (path := tmp_path / f"cell_{cell}.py").write_text(source)
        scope = runpy.run_path(str(path), {"triton": triton, "tl": tl}, "__main__")
        reducers.append(tt.Reducer(identity=0, combine=scope["combine"]))
    assert [result.item() for result in tt.reduce(tensor([1, 2, 3]), reducers)] == [6, 3]


CALLS = {
    "map": lambda x: tt.reduce(x, "sum", map=scale),
    "helper": lambda x: tt.reduce(x, "sum", map=through_a_helper),
    "module": lambda x: tt.reduce(x, "sum", map=through_a_module),
    "table": lambda x: tt.reduce(x, "sum", map=through_a_table),
    "array": lambda x: tt.reduce(x, "sum", map=through_an_array),
    "object": lambda x: tt.reduce(x, "sum", map=through_an_object),
    "reducer": lambda x: tt.reduce(x, SCALED_SUM),
    "epilogue": lambda x: tt.matmul(x, x, epilogue=scale),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_constant_that_changes_between_calls(name, interface, set_factor):
    function, ones = interface(CALLS[name]), torch.ones(100, device=DEVICE)
    for factor in (2, 5, 2):
        set_factor(factor)
        assert function(ones) == 100 * factor


def test_a_backward_pass_has_the_constants_of_its_forward_pass(set_factor):
    x = random(4).requires_grad_()
    result = tt.reduce(x, "sum", map=scale, derivative=slope)
    set_factor(5)
    result.backward()
    assert x.grad.tolist() == [2] * 4


@pytest.mark.gpu
def test_the_disk_cache_sees_a_modules_constant(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import sys, types, torch, triton, triton.language as tl, tritensor as tt
settings = types.ModuleType("settings")
settings.FACTOR = tl.constexpr(int(sys.argv[1]))
@triton.jit
def scale(x):
    return x * settings.FACTOR
print(tt.reduce(torch.ones(10, device="cuda"), "sum", map=scale).item())
""")
    assert [run_python(script, factor).stdout for factor in (2, 5)] == ["20.0\n", "50.0\n"]


def test_a_tensor_given_for_a_number_is_read_at_every_call():
    peak = tensor(-math.inf)
    for chunk in ([1, 9], [2, 3]):
        peak.copy_(tt.amax(tensor(chunk), initial=peak))
    assert peak == 9

    x, number, keepdim = tensor([3, 4]), tensor(0), tensor(False, torch.bool)
    for value, norm, variance in ((1, 7, 0.5), (0, 2, 0.25)):
        number.fill_(value), keepdim.fill_(value)
        assert tt.vector_norm(x, number) == norm and tt.var(x, correction=number) == variance
        assert tt.sum(x, 0, keepdim).dim() == value


@pytest.mark.parametrize("earlier", [(), (2.0, 4.0)], ids=["constant", "symbolic"])
def test_the_sign_of_a_zero_is_kept(interface, earlier):
    function, x = interface(lambda x, initial: tt.amax(x, initial=initial)), tensor([-1, -2])
    for initial in (*earlier, -0.0, 0.0, 0, -0.0, -0.5, 0.0, -0.0):
        assert repr(function(x, initial).item()) == repr(float(initial))


def test_the_sign_of_an_identity_is_kept():
    for zero in (0.0, -0.0):
        result = tt.reduce(tensor([-0.0]), tt.Reducer(identity=zero, combine=add))
        assert repr(result.item()) == repr(zero)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64, torch.float64], ids=str)
def test_initial_keeps_all_its_bits(dtype):
    initial = {torch.int64: 2**63 - 1, torch.uint64: 2**64 - 1, torch.float64: 1e300}[dtype]
    assert tt.amax(tensor([1, 2], dtype), initial=initial).item() == initial


@pytest.mark.parametrize(
    "call",
    [
        lambda x, number: tt.amax(x, initial=number),
        lambda x, number: tt.var(x, correction=number),
        lambda x, number: tt.vector_norm(x, number),
        lambda x, number: tt.reduce(x, tt.Reducer(identity=number * math.nan, combine=add)),
    ],
    ids=["initial", "correction", "ord", "identity"],
)
def test_a_new_number_needs_no_new_kernel(call):
    kernels = set()
    for number in (3, 0.5, -1.5, float("nan"), float("nan")):
        (problem,) = problems_of(call, meta(100), number)
        kernels.update(map(specialisation, make_plan(problem, H100).program.launches))
    assert len(kernels) == 1


def test_what_lies_at_a_known_address_is_still_looked_at():
    x = random(6, 6)
    views = [x, x.T, x.view(torch.int32), x._neg_view(), x[:3], x.as_strided((6, 6), (1, 1))]
    for view in views * 2:
        assert torch.equal(tt.amax(view, 1), view.amax(1))
    assert tt.amax(x.requires_grad_(), 1).requires_grad
    with torch.no_grad():
        assert not tt.amax(x, 1).requires_grad
    assert tt.matmul(x, x).dtype == tt.matmul(x, x).dtype == torch.float32
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert tt.matmul(x, x).dtype == torch.bfloat16
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="was freed"):
        tt.amax(x, 1)
