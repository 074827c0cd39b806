"""The `tritensor` command and the benchmark's scripts."""

import json
from dataclasses import replace

import charts
import functions
import fused_products
import pytest
import report
import segments
import torch
import workloads
from support import DEVICE, ROOT, run_python

from tritensor.tools import buckets, cli
from tritensor.tools.cases import admits, as_tuple
from tritensor.tools.slice_cases import SliceCase


def test_the_demo_runs_each_kernel_wherever_it_is():
    result = run_python("-m", "tritensor", "demo")
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()[1:]
    paths = ["full", "inner", "outer", "contraction", "write_back", "scan"]
    assert [line.split()[0] for line in lines] == paths
    assert all("matches torch" in line for line in lines)


def test_info_names_the_versions_and_the_cache(capsys):
    assert cli.main(["info"]) == 0
    output = capsys.readouterr().out
    assert torch.__version__ in output and "tuning.json" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_tuning_without_a_gpu_says_so():
    with pytest.raises(SystemExit, match="needs an NVIDIA GPU"):
        cli.main(["tune"])


def test_random_cases_follow_their_seed():
    for draw in (
        workloads.random_reductions,
        workloads.random_contractions,
        workloads.random_slices,
    ):
        assert draw(10, 1) == draw(10, 1) != draw(10, 2)


@pytest.mark.parametrize(
    "case", {c.op: c for c in fused_products.cases()}.values(), ids=lambda c: c.op
)
def test_each_fused_workload_meets_its_reference(case):
    case = replace(case, sizes=tuple((k, min(n, 2 if k == "b" else 12)) for k, n in case.sizes))
    inputs = case.inputs(DEVICE)
    assert admits(case.expect(*inputs), case.call(*inputs))


@pytest.mark.parametrize(
    "case",
    {
        (type(c), c.op): c
        for c in (*buckets.cases(), *workloads.slices())
        if isinstance(c, SliceCase)
    }.values(),
    ids=lambda c: f"{type(c).__name__}-{c.op}",
)
def test_each_scan_and_normalisation_meets_its_reference(case):
    case = replace(case, shape=tuple(min(n, 6) for n in case.shape))
    inputs = case.inputs(DEVICE)
    assert admits(case.expect(*inputs), case.call(*inputs))


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize(
    "case",
    {(c.family, c.op): c for c in segments.all_cases()}.values(),
    ids=lambda c: f"{c.family}-{c.op}",
)
def test_each_segment_workload_meets_its_reference(case):
    case = replace(case, rows=20, width=min(case.width, 2), groups=9)
    inputs = case.inputs(DEVICE)
    assert admits(case.expect(*inputs), case.call(*inputs))


def test_the_documented_figures_are_those_of_the_recorded_run(tmp_path):
    recorded = json.loads((ROOT / "tuning" / "results" / "benchmark.json").read_text())
    rows, page = recorded["cases"], (ROOT / "docs" / "benchmarks.md").read_text()
    assert not report.wrong(rows)
    assert all(table in page for table in report.summaries(rows))
    charts.benchmark_chart(report.group_ratios(rows), recorded["gpu"], tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size


@pytest.mark.parametrize("name", functions.NAMES)
def test_the_benchmark_pairs_each_function_with_its_like(name):
    case, ours, torchs = functions.pair(name, "4 KB")
    inputs = [x if x.dtype == torch.int64 else x.double() for x in case.inputs(DEVICE)]
    torch.testing.assert_close(as_tuple(ours(*inputs)), as_tuple(torchs(*inputs)))
