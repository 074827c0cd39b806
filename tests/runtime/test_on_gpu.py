"""What only a GPU can show: streams, graphs, threads, repeatability and very large inputs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, assert_close, assert_einsum, force_config, random, run_python, wide

import tritensor as tt
from tritensor.autotuning import trials
from tritensor.runtime.device import describe

pytestmark = pytest.mark.gpu


def split_work(x):
    """Calls that all use scratch memory and several launches."""
    return tt.sum(x), tt.var(x, 0), tt.matmul(x.T, x)


def assert_same_bits(results, expected):
    for result, reference in zip(results, expected, strict=True):
        assert torch.equal(result, reference)


def test_the_same_bits_from_threads_that_share_cold_kernels_on_their_own_streams():
    x = random(30011, 88)
    torch.cuda.synchronize()

    def repeat(_):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [split_work(x) for _ in range(50)]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(8) as pool:
        runs = [results for own in pool.map(repeat, range(8)) for results in own]
    for results in runs:
        assert_same_bits(results, runs[0])
    assert_einsum(runs[0][2], "ki,kj->ij", x, x)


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


def test_more_than_two_to_the_32_elements():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free GPU memory")
    x = torch.zeros(2**32 + 2**16, dtype=torch.bool, device=DEVICE)
    x[-1] = True
    before = torch.cuda.max_memory_allocated()
    assert tt.argmax(x).item() == x.numel() - 1
    assert tt.sum(x[1:]).item() == 1
    matrix = x.view(2**16 + 1, 2**16)
    assert tt.argmax(matrix, 1)[-2:].tolist() == [0, 2**16 - 1]
    assert tt.argmax(matrix, 0)[-2:].tolist() == [0, 2**16]
    assert tt.argmax(x.view(-1, 4), 0).tolist() == [0, 0, 0, x.numel() // 4 - 1]
    assert torch.cuda.max_memory_allocated() - before < 32 * 2**20
    product = tt.matmul(matrix, torch.ones(2**16, 32, dtype=torch.bool, device=DEVICE))
    assert product[-1].tolist() == [1] * 32 and tt.sum(product).item() == 32
    del x, matrix
    torch.cuda.empty_cache()


def test_more_than_65535_batches():
    a, b = random(70000, 20, 16, dtype=torch.float16), random(70000, 16, 18, dtype=torch.float16)
    assert_einsum(tt.matmul(a, b)[-3:], "bij,bjk->bik", a[-3:], b[-3:])
    assert_close(tt.amax(a, 1), wide(a).amax(1))


def test_a_broadcast_batch_is_not_expanded():
    a, b = random(512, 256, 1, 100, dtype=torch.float16), random(256, 100, 100, dtype=torch.float16)
    assert tt.explain(tt.matmul, a, b).scratch_bytes <= 2 * (a.nbytes + b.nbytes)
    assert_einsum(tt.matmul(a, b)[:2], "abij,bjk->abik", a[:2], b)


def test_a_tensor_runs_on_its_own_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = random(300, 40).to("cuda:1")
    assert torch.equal(tt.amax(x, 0), x.amax(0))


def test_importing_starts_no_cuda_context():
    program = "import torch, tritensor; assert not torch.cuda.is_initialized()"
    assert run_python("-c", program).returncode == 0
