"""Plans, for GPUs that need not be present."""

import pytest
import torch
import workloads
from support import A100, GPUS, H100, L4, meta, random

import tritensor as tt
from tritensor.core.program import Descriptor
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.ops.reduce.plan.splitting import MAX_PARTIAL_BYTES
from tritensor.runtime import launcher
from tritensor.tools import trials

META = torch.device("meta")


def plan_of(function, *args, device=H100, **kwargs):
    (problem,) = problems_of(function, *args, **kwargs)
    return make_plan(problem, device)


@pytest.mark.parametrize(
    ("x", "dim", "path", "kept", "reduced"),
    [
        (meta(4, 5, 6), None, "full", [1], [120]),
        (meta(4, 5, 6), (1, 2), "inner", [4], [30]),
        (meta(4, 5, 6), 1, "outer", [6, 4], [5]),
        (meta(4, 5, 6), (0, 2), "inner", [5], [6, 4]),
        (meta(5, 6).T, 1, "outer", [6], [5]),
        (meta(2, 4, 5, 3).permute(0, 3, 1, 2), (0, 2, 3), "outer", [3], [40]),
        (meta(1, 7, 1), 1, "full", [1], [7]),
    ],
)
def test_axes_are_merged_in_memory_order(x, dim, path, kept, reduced):
    plan = plan_of(tt.sum, x, dim)
    assert plan.path == path
    assert [axis.size for axis in plan.problem.kept] == kept
    assert [axis.size for axis in plan.problem.reduced] == reduced


def test_explain_launches_nothing_and_prints_the_configuration(monkeypatch):
    monkeypatch.delattr(launcher, "prepare")
    text = str(tt.explain(tt.sum, random(5000, 40), 0))
    for fact in ("outer", "5000 (stride 40)", "BLOCK_SIZE=", "ELEMENTS_PER_THREAD=", "scratch:"):
        assert fact in text


def test_few_results_are_split_and_many_are_not():
    assert [
        launch.kernel.__name__ for launch in plan_of(tt.sum, meta(4, 2**24), 1).program.launches
    ] == ["inner_kernel", "merge_kernel"]
    assert plan_of(tt.sum, meta(2**16, 1024), 1).scratch_bytes == 0
    assert plan_of(tt.sum, meta(48, 200), 1).scratch_bytes == 0


def test_only_a_tuned_gpu_uses_the_table():
    values = meta(2**28, dtype=torch.uint8)
    assert plan_of(tt.amax, values).source == "shipped table"
    assert plan_of(tt.amax, values, device=A100).source == "heuristic"


def test_a_reductions_scratch_is_bounded_in_every_configuration():
    for case in workloads.reductions() + workloads.composed() + workloads.random_reductions(20, 0):
        (problem,) = problems_of(case.call, *case.inputs(META))
        assert max(p.scratch_bytes for p in trials.candidate_plans(problem, H100)) <= 16 * 2**20


@pytest.mark.parametrize(
    ("equation", "shapes", "dtype", "route"),
    [
        ("adb,cd->cba", [(312, 312, 312), (24, 312)], torch.bfloat16, "direct"),
        ("ikc,jkc->ijc", [(384, 384, 128)] * 2, torch.bfloat16, "pack a and b, TMA"),
        ("ik,kj->ij", [(4096, 4096)] * 2, torch.float32, "scale and pack"),
        ("nc,nc->n", [(2**18, 128)] * 2, torch.bfloat16, "inner"),
        ("bij,bjk->bik", [(2**20, 4, 4)] * 2, torch.float32, "outer"),
        ("ik,kj->ij", [(512, 512)] * 2, torch.int64, "outer"),
    ],
)
def test_the_cost_model_picks_the_route(equation, shapes, dtype, route):
    plan = plan_of(tt.einsum, equation, *(meta(*shape, dtype=dtype) for shape in shapes))
    assert plan.details.get("strategy", plan.path).startswith(route)
    assert dtype == torch.int64 or " us" in plan.details["estimates"]


@pytest.mark.parametrize("device", [A100, L4], ids=lambda device: device.name)
def test_gpus_without_tma_get_no_descriptors_and_scratch_is_bounded(device):
    for case in workloads.contractions():
        for problem in problems_of(case.call, *case.inputs(META)):
            program = make_plan(problem, device).program
            buffers = [buffer for launch in program.launches for buffer in launch.buffers]
            assert not any(isinstance(buffer, Descriptor) for buffer in buffers)
            assert program.scratch_bytes <= 2**30 + MAX_PARTIAL_BYTES


def test_packed_copies_are_no_larger_than_large_operands():
    a = meta(32768, 32768)
    assert plan_of(tt.matmul, a, a).scratch_bytes < 2.01 * a.nbytes
    with tt.batch_invariant():
        assert plan_of(tt.matmul, a[:, :16384], a[:16384]).scratch_bytes < a.nbytes


def test_a_plain_product_is_row_major():
    assert plan_of(tt.einsum, "bik,bkj->bij", meta(3, 100, 70), meta(3, 70, 9000)).problem.results[
        0
    ].strides == (900000, 9000, 1)


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("device", GPUS.values(), ids=lambda device: device.name)
def test_float32_is_split_only_where_tensor_cores_are_fast_enough(device, invariant):
    function = tt.batch_invariant()(tt.matmul) if invariant else tt.matmul
    plan = plan_of(function, meta(4096, 4096), meta(4096, 4096), device=device)
    split = "bfloat16x6" if invariant else "float16x3"
    assert plan.details["tile"].endswith("ieee" if device.capability in (89, 120) else split)


@pytest.mark.parametrize("device", GPUS.values(), ids=lambda device: device.name)
def test_without_memory_a_plan_needs_only_a_flag_for_each_tile(device):
    for case in workloads.contractions()[::5] + workloads.composed():
        for problem in problems_of(case.call, *case.inputs(META)):
            plan = make_plan(problem, device._replace(scratch_limit=0))
            # A half product this deep must be split for its accuracy.
            assert plan.scratch_bytes <= plan.schedule.tiles or problem.sizes[3] > 2**16
