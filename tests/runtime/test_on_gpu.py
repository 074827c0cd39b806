"""What only a GPU can show: streams, graphs, threads, repeatability and memory errors."""

import gc
import inspect
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import DEVICE, KERNELS, assert_einsum, force_config, random, run_python, wide

import tritensor as tt
from tritensor.core.device import describe
from tritensor.tools import trials

pytestmark = pytest.mark.gpu


def split_work(x):
    """Calls that all use scratch memory and several launches."""
    return (
        tt.sum(x),
        tt.var(x, 0),
        tt.matmul(x.T, x),
        tt.cumsum(x[:, :5], 0),
        tt.softmax(x[:, :5], 0),
    )


def assert_same_bits(results, expected):
    for result, reference in zip(results, expected, strict=True):
        assert torch.equal(result, reference)


def test_the_same_bits_1000_times_from_threads_that_share_cold_kernels_on_their_own_streams():
    x = random(30011, 88)
    torch.cuda.synchronize()

    def repeat(_):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [split_work(x) for _ in range(125)]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(8) as pool:
        runs = [results for of_thread in pool.map(repeat, range(8)) for results in of_thread]
    for results in runs:
        assert_same_bits(results, runs[0])
    assert_einsum(runs[0][2], "ki,kj->ij", x, x)


def test_the_same_bits_in_a_new_process(tmp_path):
    x = random(30011, 88)
    torch.save(x, path := tmp_path / "tensors.pt")
    program = f"""import sys, torch, tritensor as tt
{inspect.getsource(split_work)}
torch.save(split_work(torch.load(sys.argv[1])), sys.argv[1])"""
    assert run_python("-c", program, path).returncode == 0
    assert_same_bits(torch.load(path), split_work(x))


def test_first_calls_are_captured_and_two_graphs_replay_at_once():
    inputs = [random(20021, 104) for _ in range(2)]
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs, strict=True):
        with torch.cuda.graph(graph):
            outputs.append(split_work(x))
        x.normal_()
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(20):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    for x, results in zip(inputs, outputs, strict=True):
        assert_same_bits(results, split_work(x))


def test_a_kernel_that_starts_early_still_sees_the_one_before_it():
    x = torch.zeros(4096, 4096, device=DEVICE)
    sums = [tt.sum(tt.amax(x.add_(1), 0)) for _ in range(200)]
    assert torch.stack(sums).tolist() == [4096 * (i + 1) for i in range(200)]


def test_a_long_sum_and_an_offset_variance_in_every_configuration(monkeypatch):
    tenths, offset = torch.full((2**28,), 0.1, device=DEVICE), 1e6 + random(2**22)
    for function, x, expected, bound in (
        (tt.sum, tenths, tenths[0].item() * 2**28, 1e-5),
        (tt.var, offset, wide(offset).var().item(), 1e-4),
    ):
        for plan in trials.candidate_plans(tt.explain(function, x).problem, describe(x.device)):
            force_config(monkeypatch, plan.config)
            assert function(x).item() == pytest.approx(expected, rel=bound)


@pytest.mark.parametrize("thread", ["own", "autograd's"])
def test_a_warm_product_as_a_threads_first_work(thread):
    program = """
import sys, torch, tritensor as tt
from concurrent.futures import ThreadPoolExecutor
a = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16, requires_grad=True)
def work():
    result = tt.matmul(a, a.detach())
    return torch.autograd.grad(result, a, result)[0] if sys.argv[1] != "own" else result.detach()
with torch.autograd.set_multithreading_enabled(False):
    expected = [work() for _ in range(4)][0]  # The others leave memory for the thread to reuse.
result = ThreadPoolExecutor().submit(work).result() if sys.argv[1] == "own" else work()
assert torch.equal(result, expected)
"""
    result = run_python("-c", program, thread)
    assert result.returncode == 0, result.stderr


def test_a_product_runs_where_its_packed_copies_do_not_fit():
    a = random(4096, 4096)
    assert tt.explain(tt.matmul, a, a).scratch_bytes > 2**27
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + a.nbytes + 2**24
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        result = tt.matmul(a, a)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_einsum(result[:64], "ij,jk", a[:64], a)


def test_a_tensor_runs_on_its_own_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = random(300, 40).to("cuda:1")
    assert torch.equal(tt.amax(x, 0), x.amax(0))


def test_importing_starts_no_cuda_context():
    program = "import torch, tritensor; assert not torch.cuda.is_initialized()"
    assert run_python("-c", program).returncode == 0


def test_a_backward_pass_is_captured():
    x, graph = random(3000, 72), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        leaf = x.detach().requires_grad_()
        (result,) = torch.autograd.grad(tt.sum(tt.var(tt.matmul(leaf.T, leaf), 0)), leaf)
    x.normal_()
    graph.replay()
    assert torch.equal(
        result, *torch.autograd.grad(tt.sum(tt.var(tt.matmul(leaf.T, leaf), 0)), leaf)
    )


def test_host_memory_is_bounded_over_100000_shapes():
    x, blocks = random(440, 400), []
    for rows in range(40, 440):
        for columns in range(150, 400):
            tt.sum(x[:rows, :columns], 0)
        if rows in (139, 439):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] < 1.05 * blocks[0]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer on the PATH")
    # Triton 3.8 learns what the driver offers from calls that fail. Any other failure raises.
    options = [f"--tool={tool}", "--report-api-errors=no", "--error-exitcode=1"]
    result = run_python(
        Path(__file__).with_name("sanitizer_checks.py"),
        under=["compute-sanitizer", *options],
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert " ".join(f"{name}_kernel" for name in KERNELS) in result.stdout
