"""`torch.compile`, export, and tensors that have no data."""

import opt_einsum
import pytest
import torch
import triton
import triton.language as tl
from support import DEVICE, gradients, meta, needs_torchscript, random, tf32
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import tritensor as tt
from tritensor.core.device import INTERPRETED
from tritensor.tools.cases import as_tuple

BACKEND = "aot_eager" if INTERPRETED else "inductor"


@triton.jit
def product(a, b):
    return a * b


@triton.jit
def product_partials(a, b):
    return b, a


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


PEAK = tt.Reducer(identity=-float("inf"), combine=larger)

FUNCTIONS = {
    "sum": lambda x, w: tt.sum(x * w, (0, -1), keepdim=True),
    "statistics": lambda x, w: tt.reduce(x + w, ("var", "max", "logsumexp", "nanmean"), 1),
    "named results": lambda x, w: tt.aminmax(x, 0).max * tt.min(w, 0).values,
    "masked": lambda x, w: tt.std(x * w, 1, correction=0, where=w > w.min()),
    "norm": lambda x, w: tt.vector_norm(x * w, 3, 0) + tt.prod(x, 0),
    "map": lambda x, w: tt.reduce((x, w), "mean", 1, map=product, derivative=product_partials),
    "reducer": lambda x, w: tt.reduce(x.detach(), PEAK, 0) * x * w,
    "einsum": lambda x, w: tt.einsum("ij,kj,j->ki", x, x.cos(), w).relu(),
    "view": lambda x, w: tt.einsum("ij->ji", x * w),
    "tensordot": lambda x, w: tt.tensordot(x, x * w, ([0], [0])) + tt.contract(w, w, []),
    "epilogue": lambda x, w: tt.matmul(
        x.T, x, epilogue=product, derivative=product_partials, epilogue_inputs=[w]
    ),
    "softmax": lambda x, w: tt.softmax(x * w, 0, where=w > w.min()) + tt.log_softmax(x, 1),
    "apply": lambda x, w: tt.reduce(
        x, "std_mean", 1, apply=lambda x, s, m, w: (x - m) / s * w, apply_inputs=[w]
    ),
    "group_norm": lambda x, w: tt.group_norm(x, 1, w, w.cos(), eps=1),
    "cross_entropy": lambda x, w: tt.cross_entropy(x, x.argmin(1), w.exp(), label_smoothing=0.1),
    "offsets": lambda x, w: tt.var(
        x * w, 0, correction=0, offsets=torch.arange(len(x), device=x.device)[::2]
    ),
    "groups": lambda x, w: tt.softmax(x * w, 0, groups=x.argmax(1), group_count=x.shape[1]),
    "scans": lambda x, w: tt.linear_recurrence(w, tt.cummax(x, 1).values, 0, w) + tt.cumprod(x, 1),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_graph_serves_all_sizes_forward_and_backward(name):
    function, counter = FUNCTIONS[name], CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for rows, columns in ((5, 7), (33, 4)):
        x, w = (
            random(*s, dtype=torch.float64).requires_grad_() for s in [(rows, columns), [columns]]
        )
        torch.testing.assert_close(compiled(x, w), function(x, w))
        torch.testing.assert_close(gradients(compiled, x, w), gradients(function, x, w))
    assert counter.frame_count == 1


def test_other_arguments_compile_again():
    compiled = torch.compile(tt.reduce, fullgraph=True, backend=BACKEND)
    x = random(4, 5, 6)
    for dim in (0, 1, 2):
        assert torch.equal(compiled(x, "amin", dim), x.amin(dim))
    assert torch.equal(compiled(x, PEAK, 0), x.amax(0))
    assert torch.equal(compiled(x, tt.Reducer(identity=1, combine=product), 0), tt.prod(x, 0))
    for function in (product, larger):
        assert torch.equal(
            compiled((x, -x), "amin", map=function), tt.reduce((x, -x), "amin", map=function)
        )


def test_the_settings_in_force_are_guarded():
    counter = CompileCounterWithBackend(BACKEND)
    compiled = torch.compile(lambda x: tt.matmul(x, x), fullgraph=True, backend=counter)
    x = random(32, 32)
    compiled(x)
    with tt.batch_invariant():
        assert torch.equal(compiled(x), tt.matmul(x, x))
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert compiled(x).dtype == torch.bfloat16
    with tf32():
        assert torch.equal(compiled(x), tt.matmul(x, x))
    assert counter.frame_count == 4


def test_blocks_inside_a_compiled_function():
    def function(x):
        with tt.batch_invariant():
            return tt.sum(x, 1)

    x = random(3, 500)
    assert torch.equal(torch.compile(function, fullgraph=True, backend=BACKEND)(x), function(x))


def test_out_is_written():
    x, out = random(5, 7), torch.zeros(7, 2, device=DEVICE)
    torch.compile(lambda: tt.amax(x, 0, out=out[:, 1]), fullgraph=True, backend=BACKEND)()
    assert torch.equal(out[:, 1], x.amax(0)) and not out[:, 0].any()


def test_a_size_that_depends_on_data():
    def function(x):
        return tt.sum(x[x[:, 0] > 0], 0)

    x = random(9, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        result = torch.compile(function, fullgraph=True, backend=BACKEND)(x)
    torch.testing.assert_close(result, function(x))


def test_an_exported_module_runs_and_trains():
    class Pool(torch.nn.Module):
        def forward(self, x):
            return tt.logsumexp(tt.einsum("ij,kj->ik", x, x), 1)

    shapes = [{0: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(Pool(), (random(5, 7),), dynamic_shapes=shapes).module()
    x = random(9, 7)
    torch.testing.assert_close(gradients(exported, x), gradients(Pool(), x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_meta_and_fake_results_look_like_real_ones(name):
    def looks(x, w):
        results = as_tuple(FUNCTIONS[name](x, w))
        return [
            (result.shape, result.stride(), result.dtype, result.device == x.device)
            for result in results
        ]

    x, w = random(40, 24, dtype=torch.bfloat16).T, random(40, dtype=torch.bfloat16)
    expected = looks(x, w)
    assert looks(meta(40, 24, dtype=x.dtype).T, meta(40, dtype=x.dtype)) == expected
    with FakeTensorMode() as mode:
        assert looks(mode.from_tensor(x), mode.from_tensor(w)) == expected


@pytest.mark.parametrize("name", ["sum", "statistics", "map", "einsum", "epilogue"])
def test_opcheck(name):
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.tritensor.run.default:
                calls.append(args)
            return function(*args, **kwargs or {})

    calls, inputs = [], (random(5, 7), random(7))
    with Recording():
        FUNCTIONS[name](*inputs)
    assert calls
    for tensors, operation in calls:
        tensors = [tensor.clone().requires_grad_() for tensor in tensors]
        torch.library.opcheck(torch.ops.tritensor.run.default, (tensors, operation))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_trace_of_real_tensors_holds_the_call(pre_dispatch):
    graph = make_fx(lambda x: tt.amax(x, 0), pre_dispatch=pre_dispatch)(random(5, 7))
    assert torch.equal(graph(x := random(5, 7)), x.amax(0))


def test_a_default_device_has_no_say():
    x = random(5, 7)
    with torch.device("meta"):
        result = tt.amax(x, 0)
    assert torch.equal(result, x.amax(0))


@needs_torchscript
def test_the_older_tracer_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
        tt.sum(x := random(3))
        torch.jit.trace(lambda x: tt.sum(x), x)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (tt.matmul, lambda n: [(4, n), (n, 5)], [(4, 10), (20, 5)]),
        (tt.matmul, lambda n: [(4, n), (n, 5)], [(4, 20), (10, 5)]),
        (tt.matmul, lambda n: [(n, 4, 3), (n, 3, 5)], [(10, 4, 3), (20, 3, 5)]),
        (lambda a, b: tt.tensordot(a, b, 1), lambda n: [(4, n), (n, 5)], [(4, 10), (20, 5)]),
        (lambda a: tt.einsum("ii", a), lambda n: [(n, n)], [(10, 20)]),
        (
            lambda *x: tt.einsum("ij,jk,k", *x),
            lambda n: [(4, 3), (3, n), [n]],
            [(4, 3), (3, 20), [10]],
        ),
        (
            lambda *x: tt.einsum("ij,jk,k->ik", *x),
            lambda n: [(4, 3), (3, n), [n]],
            [(4, 3), (3, 20), [10]],
        ),
        (lambda *x: tt.reduce(x, "sum", map=product), lambda n: [[n], [n]], [[20], [10]]),
        (lambda x, y: tt.sum(x, where=y > 0), lambda n: [[n], [n]], [[20], [10]]),
    ],
)
def test_sizes_that_do_not_fit_are_refused_by_a_graph_that_served_others(function, good, bad):
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        compiled = torch.compile(function, backend=BACKEND)
        for length in (8, 9):
            inputs = [random(*shape) for shape in good(length)]
            torch.testing.assert_close(compiled(*inputs), function(*inputs))
    for graph in (compiled, make_fx(lambda *x: function(*x))(*inputs)):
        with pytest.raises(RuntimeError, match=r"10"):
            graph(*(random(*shape) for shape in bad))


def test_an_exported_product_checks_its_sizes():
    class Product(torch.nn.Module):
        def forward(self, a, b):
            return tt.matmul(a, b)

    free = torch.export.Dim.AUTO
    inputs, shapes = (random(4, 8), random(8, 5)), [{1: free}, {0: free}]
    exported = torch.export.export(Product(), inputs, dynamic_shapes=shapes).module()
    assert exported(random(4, 9), random(9, 5)).shape == (4, 5)
    for depth in (10, 1):
        with pytest.raises((RuntimeError, AssertionError)):
            exported(random(4, depth), random(20, 5))


def test_sizes_that_depend_on_data_are_checked_when_they_are_known():
    def function(a, b):
        return tt.matmul(a[a > 0], b[b > 0])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, fullgraph=True, backend=BACKEND)
        x = torch.arange(6.0, device=DEVICE)
        assert compiled(x, x) == 55
        with pytest.raises(RuntimeError):
            compiled(x, x - 4)


def test_compiled_autograd_runs_an_eager_calls_backward_pass():
    x = random(5, 7).requires_grad_()
    loss = tt.var(tt.matmul(x, x.T), 1).sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    torch.testing.assert_close(x.grad, *torch.autograd.grad((x @ x.T).var(1).sum(), x))


def test_a_call_inside_vmap_and_grad():
    function, x = torch.func.vmap(torch.func.grad(tt.logsumexp)), random(5, 7)
    compiled = torch.compile(function, fullgraph=True, backend=BACKEND)
    torch.testing.assert_close(compiled(x), x.softmax(1))


@pytest.mark.parametrize("optimize", [opt_einsum.DynamicProgramming(), "dp", [(1, 2), (0, 1)]])
def test_an_order_of_contraction(optimize):
    def cube(a):
        return tt.einsum("ij,jk,kl", a, a, a, optimize=optimize)

    a = random(5, 5)
    assert torch.equal(torch.compile(cube, fullgraph=True, backend=BACKEND)(a), cube(a))
