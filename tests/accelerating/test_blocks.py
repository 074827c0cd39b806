"""Where a block of `accelerate()` reaches, and what it reports."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
from support import DEVICE, gradients, needs_torchscript, random, run_python

import tritensor as tt
from tritensor.api.accelerating import overrides
from tritensor.api.accelerating import report as reports
from tritensor.api.accelerating.report import Reason
from tritensor.engine import fitting


def layer(x):
    return torch.einsum("ij,kj->ik", x, x.tanh()).logsumexp(1) * (x @ x.T).var(1)


def test_as_a_decorator_with_a_report():
    report = tt.accelerate()
    function = report(lambda x: x.sum(0) + x[:2].sum(0) + torch.einsum("ii->i", x))
    x = random(4, 4)
    function(x), function(x), x.sum()
    assert (report.taken, report.left) == ({"sum": 4}, {"einsum": 2})
    assert report.rows[1] == ("sum", torch.float32, ((4, 4),), 2, Reason.TAKEN)
    assert [" ".join(line.split()) for line in str(report).splitlines()] == [
        "einsum: 0 taken, 2 left",
        "2 float32 (4, 4) left: torch is as fast",
        "sum: 4 taken, 0 left",
        "2 float32 (4, 4) taken",
        "2 float32 (2, 4) taken",
    ]


def test_a_report_does_not_grow_for_ever(monkeypatch):
    monkeypatch.setattr(reports, "_MOST_SIGNATURES", 2)
    with tt.accelerate() as report:
        for length in range(2, 8):
            random(length).sum()
    assert report.taken == {"sum": 6} and len(report.rows) == 3 and "other shapes" in str(report)


def test_blocks_nest_and_are_undone_by_an_exception():
    x = random(4, 4)
    with tt.accelerate() as outer:
        with pytest.raises(KeyError), tt.accelerate() as inner:
            x.sum(0)
            raise KeyError
        x.mean(0)
    x.prod(0)
    assert (outer.taken, inner.taken) == ({"mean": 1}, {"sum": 1})
    assert torch.autograd.is_multithreading_enabled()


def test_torchs_own_kernels_come_back():
    def is_overridden():
        return "dispatcher.py" in torch._C._dispatch_dump("aten::mm")

    x = random(4, 4)
    for _ in range(2):
        with tt.accelerate() as report:
            x @ x
        assert report.taken and is_overridden()
        for _ in range(overrides._IDLE_CALLS):
            x @ x
        assert not is_overridden()


def test_other_threads_are_left_alone(monkeypatch):
    def other_work():
        return all(torch.equal(gradients(layer, x)[0], expected) for _ in range(100))

    monkeypatch.setattr(overrides, "_IDLE_CALLS", 2)
    x, report = random(6, 9), tt.accelerate()
    (expected,) = gradients(layer, x)
    with ThreadPoolExecutor(1) as pool:
        with report:
            assert pool.submit(other_work).result()
        work = pool.submit(other_work)
        while not work.done():
            report(lambda: None)()
    assert work.result() and not report.rows


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_taken():
    x, scripted = random(6, 9), torch.jit.script(layer)
    with tt.accelerate() as report:
        result, traced = scripted(x), torch.jit.trace(layer, x, check_trace=False)
    torch.testing.assert_close((result, traced(x[:4])), (layer(x), layer(x[:4])))
    assert report.taken.keys() == {"einsum", "logsumexp", "mm", "var"}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_graphs_products_are_taken(backend, dynamic):
    torch.compiler.reset()
    x = random(60, 90)
    with tt.accelerate() as report:
        compiled = torch.compile(layer, fullgraph=True, backend=backend, dynamic=dynamic)
        found = gradients(compiled, x)
    torch.testing.assert_close(found, gradients(layer, x), rtol=1e-4, atol=1e-3)
    assert report.taken["mm"] >= 3


def test_around_a_graph_break_and_inside_a_graph():
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x @ x.T

    x = random(6, 9)
    with tt.accelerate() as report:
        result = torch.compile(lambda x: eager(x + 1), backend="eager")(x)
    torch.testing.assert_close(result, eager(x + 1))
    assert report.taken == {"mm": 1}

    def with_block(x):
        with tt.accelerate():
            return layer(x)

    for function in (tt.accelerate()(layer), with_block):
        whole = torch.compile(function, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(whole(x), layer(x))


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (torch.OutOfMemoryError(), Reason.NO_MEMORY),
        (triton.OutOfResources(2, 1, "shared memory"), Reason.FAILED),
        (subprocess.CalledProcessError(1, "gcc"), Reason.FAILED),
    ],
)
def test_a_call_that_tritensor_cannot_run_is_torchs(error, reason, monkeypatch):
    def prepare(*arguments):
        raise error

    monkeypatch.setattr(fitting, "prepare", prepare)
    x = random(6, 9)
    with tt.accelerate() as report:
        found = gradients(layer, x)
    assert torch.equal(found[0], gradients(layer, x)[0])
    assert {row.reason for row in report.rows} <= {reason, Reason.AS_FAST} and not report.taken


@pytest.mark.gpu
def test_a_backward_pass_follows_batch_invariance():
    def input_gradient(x):
        return torch.autograd.grad((x.requires_grad_() @ w).square().sum(), x)[0]

    x, w = random(700, 600), random(600, 3000)
    with tt.batch_invariant(), tt.accelerate():
        assert torch.equal(input_gradient(x.clone())[:2], input_gradient(x[:2].clone()))


@pytest.mark.gpu
def test_the_payoff_decides():
    small, large = random(48, 200), torch.randn(4096, 4096, device=DEVICE)
    half = large.bfloat16()
    with tt.accelerate() as report:
        small.sum(1), small.cpu().logsumexp(1), half @ half, small @ small.T
        small.logsumexp(1), half.var(0), large @ large, half[1:, 1:] @ half[1:, 1:]
    assert report.left == {"sum": 1, "mm": 2}
    assert report.taken == {"logsumexp": 1, "var": 1, "mm": 2}


_SERVER = """
import time, torch, tritensor as tt
from tritensor.runtime import compiler
from triton import knobs

compiled_here = []
knobs.compilation.listener = lambda cache_hit, **_: compiled_here.append(not cache_hit)
x = torch.randn(4096, 2048, device="cuda")
expected, deadline = x.double().T @ x.double(), time.time() + 200
with tt.accelerate(wait=False) as report:
    while not report.taken and time.time() < deadline:
        torch.testing.assert_close((x.T @ x).double(), expected, rtol=1e-5, atol=1e-2)
        time.sleep(0.05)
print(report, "compiled here:", any(compiled_here))
"""


@pytest.mark.gpu
def test_without_waiting_another_process_compiles(tmp_path):
    result = run_python("-c", _SERVER, TRITON_CACHE_DIR=str(tmp_path))
    assert "mm: 1 taken" in result.stdout and Reason.COMPILING in result.stdout, result.stderr
    assert "compiled here: False" in result.stdout


def test_the_command_runs_a_script_and_reports(tmp_path):
    (tmp_path / "helper.py").write_text(f"import torch\nx = torch.ones(3, 4, device='{DEVICE}')")
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, helper\n"
        "if __name__ == '__main__':\n"
        "    print(sys.argv[1:], helper.x.logsumexp(1).shape)\n"
        "    sys.exit(3)"
    )
    interprets = str(int(DEVICE.type == "cpu"))
    result = run_python("-m", "tritensor", "run", script, "--lr", "1", TRITON_INTERPRET=interprets)
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout.startswith("['--lr', '1'] torch.Size([3])\nlogsumexp: 1 taken, 0 left")
