"""Measuring candidates, on a program's own calls and in a sweep."""

import json

import pytest
import torch
import triton
import triton.language as tl  # noqa: F401 - The interpreter looks for it beside a jit function.
from support import DEVICE, H100, ROOT, assert_close, random, run_python, wide

import tritensor as tt
from tritensor.core.device import describe
from tritensor.core.keys import Key, make_config
from tritensor.engine import store, table
from tritensor.engine.explaining import problems_of
from tritensor.tools import buckets, cases, smoothing, timing, trials


@triton.jit
def accumulate(accumulator, previous):
    return previous + accumulator


def test_a_default_call_never_benchmarks(monkeypatch):
    monkeypatch.delattr(timing, "device_times")
    x = random(300, 70)
    assert torch.equal(tt.amax(x, 0), x.amax(0))
    assert not store.cache_path().exists()


def test_a_wrong_candidate_is_rejected_untimed(monkeypatch):
    monkeypatch.setattr(timing, "device_times", lambda functions, *_: [1.0] * len(functions))
    case = cases.ReductionCase("", "", "sum", (20000,), None, torch.float32)
    inputs = case.inputs(DEVICE)
    right, other = (
        trials.candidate_plans(tt.explain(function, *inputs).problem, describe(inputs[0].device))[0]
        for function in (tt.sum, tt.mean)
    )
    expected = case.expect(*inputs)
    outcome = trials.run_trials([other, right], [inputs], lambda r: cases.admits(expected, r))
    assert [(trial.microseconds, trial.rejection) for trial in outcome] == [
        (None, "wrong result"),
        (1.0, ""),
    ]


def test_the_heuristic_wins_ties():
    first, second = (make_config(BLOCK_SIZE=n) for n in (128, 256))
    assert trials.winner([trials.Trial(first, 100.5), trials.Trial(second, 100)]) is first
    assert trials.winner([trials.Trial(first, 105), trials.Trial(second, 100)]) is second
    with pytest.raises(RuntimeError, match="wrong result"):
        trials.winner([trials.Trial(first, None, "wrong result")])


def test_only_a_clear_win_that_holds_nearby_replaces_the_heuristic():
    heuristic, rival = (make_config(BLOCK_SIZE=n) for n in (128, 256))
    rival_times = {
        Key("clear", (10,)): 85,
        Key("narrow", (10,)): 99,
        Key("contraction/narrow", (10,)): 96,
        Key("brittle", (10,)): 85,
        Key("brittle", (11,)): 130,
    }
    measured = {
        key: [trials.Trial(heuristic, 100), trials.Trial(rival, time)]
        for key, time in rival_times.items()
    }
    assert list(smoothing.winners(measured).values()) == [rival, None, None, None, None]


UNSWEPT = ("scan", "write_back")


def test_the_shipped_table_has_exactly_the_sweeps_buckets():
    keys = set()
    for case in buckets.cases():
        (problem,) = problems_of(case.call, *case.inputs(torch.device("meta")))
        keys.add(problem.key(H100))
    assert {key.family.partition("/")[0] for key in keys} >= set(UNSWEPT)
    assert {key for key in keys if not key.family.startswith(UNSWEPT)} == set(
        store.shipped()[H100.name]
    )


@pytest.mark.gpu
def test_autotune_remembers_the_winner_and_returns_its_result(monkeypatch):
    x = random(300000)
    with tt.autotune():
        tuned = tt.sum(x)
        monkeypatch.delattr(timing, "device_times")
        assert torch.equal(tt.sum(x), tuned)
    store.reread()
    assert tt.explain(tt.sum, x).source == "tuning cache"
    assert torch.equal(tt.sum(x), tuned)
    assert_close(tuned, wide(x).sum(), wide(x).abs().sum())


@pytest.mark.gpu
def test_trials_never_write_to_out():
    a, b, out = (
        random(64, 32, dtype=torch.float64),
        random(32, 32, dtype=torch.float64),
        random(64, 32, dtype=torch.float64),
    )
    expected = wide(out) + wide(a) @ wide(b)
    with tt.autotune():
        tt.matmul(a, b, out=out, epilogue=accumulate, epilogue_inputs=[out])
    assert store.cache_path().exists()
    assert_close(out, expected, wide(a).abs() @ wide(b).abs())


@pytest.mark.gpu
def test_the_sweep_resumes_and_draws_its_heat_maps(tmp_path):
    script = ROOT / "tuning" / "sweep.py"
    arguments = [
        "--only",
        "full/8B/vector",
        "--workers",
        2,
        "--table",
        tmp_path / "table.json",
        "--results",
        tmp_path,
    ]
    result = run_python(script, *arguments)
    assert result.returncode == 0, result.stderr
    log = tmp_path / "trials.jsonl"
    _, first, second = log.read_text().splitlines()
    log.write_text(f"{first}\n{second[:50]}")
    assert run_python(script, *arguments).returncode == 0
    kept, _, repeated = log.read_text().splitlines()
    assert kept == first and json.loads(repeated)["case"] == json.loads(second)["case"]
    assert len(table.read(tmp_path / "table.json")[torch.cuda.get_device_name()]) == 2
    assert (tmp_path / "heat_maps.png").exists()


@pytest.mark.gpu
def test_the_tune_command_fills_the_cache():
    result = run_python("-m", "tritensor", "tune", "--only", "full/8B/narrow", "--workers", 2)
    assert result.returncode == 0, result.stderr
    assert table.read(store.cache_path())[torch.cuda.get_device_name()]
