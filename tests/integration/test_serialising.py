"""Exported programs and compiled graphs, in another process than the one that traced them."""

import os

import pytest
import torch
import triton
import triton.language as tl
from support import DEVICE, random, run_python

import tritensor as tt
from tritensor.engine import serial

MODEL = """
import torch, triton, triton.language as tl, tritensor as tt
FACTOR = tl.constexpr({factor})
@triton.jit
def scale(x):
    return x * FACTOR
@triton.jit
def by_x(x):
    return tl.zeros_like(x) + FACTOR
@triton.jit
def larger(a, b):
    return tl.maximum(a, b)
PEAK = tt.Reducer(identity=-float("inf"), combine=larger)
class Model(torch.nn.Module):
    def forward(self, x):
        scores = tt.einsum("ij,kj,k->ik", x, tt.layer_norm(tt.cumsum(x, 1), 7, x[0]), x[:, 0])
        scores = tt.softmax(scores, 0) * tt.cross_entropy(x, x.argmax(1))
        mapped = tt.reduce(scores, "logsumexp", 1, map=scale, derivative=by_x)
        return mapped + tt.reduce(x.detach(), PEAK, 1) + tt.amax(x, 1, initial=-0.0) + tt.var(x, 1)
"""
START = f"""
import sys, torch
sys.path.insert(0, folder := sys.argv[1])
torch.manual_seed(0)
x = torch.randn(5, 7, device="{DEVICE}", requires_grad=True)
def show(y):
    print([round(n, 3) for n in (*y.tolist(), *torch.autograd.grad(y.sum(), x)[0][0].tolist())])
"""
SAVE = """
from model import Model
torch.export.save(torch.export.export(Model(), (x,)), folder + "/model.pt2")
show(Model()(x))
"""
LOAD = """
import tritensor
show(torch.export.load(folder + "/model.pt2").module()(x))
"""
COMPILE = """
from model import Model
from torch._dynamo.utils import counters
show(torch.compile(Model(), fullgraph=True)(x))
print(*(counters["aot_autograd"][f"autograd_cache_{outcome}"] for outcome in ("hit", "bypass")))
"""


@pytest.fixture
def run(tmp_path):
    def run(script, factor=2):
        (tmp_path / "model.py").write_text(MODEL.format(factor=factor))
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
        variables["TRITON_INTERPRET"] = os.environ.get("TRITON_INTERPRET", "0")
        return run_python("-B", "-c", START + script, tmp_path, **variables)

    return run


def test_an_exported_program_runs_and_trains_elsewhere(run):
    saved, loaded = run(SAVE), run(LOAD)
    assert saved.stdout and loaded.stdout == saved.stdout, saved.stderr + loaded.stderr
    assert "model:scale, or a constant that it reads, has changed" in run(LOAD, factor=3).stderr


@pytest.mark.gpu
def test_a_compiled_graph_comes_from_the_disk_cache(run):
    first, second, changed = (run(COMPILE, factor).stdout.splitlines() for factor in (2, 2, 3))
    assert (first[1], second[1], changed[1]) == ("0 0", "1 0", "0 0")
    assert first[0] == second[0] != changed[0]


def test_a_function_that_cannot_be_imported_serves_only_its_process():
    @triton.jit
    def negate(x):
        return -tl.abs(x)

    class Model(torch.nn.Module):
        def forward(self, x):
            return tt.reduce(x, "amax", map=negate)

    program = torch.export.export(Model(), (x := random(9),))
    assert program.module()(x) == -x.abs().min()
    (text,) = (node.args[1] for node in program.graph.nodes if "tritensor" in str(node.target))
    digest = serial.loads(text).map.function.fn.__qualname__.split("_")[1]
    with pytest.raises(RuntimeError, match="negate, which cannot be imported"):
        serial.loads(text.replace(digest, "unknown"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["0.0.1",[]]', "traced with tritensor 0.0.1"),
        (f'["{tt.__version__}",{{"name":"core.dtypes:torch.load"}}]', "not tritensor's"),
    ],
)
def test_text_from_elsewhere_is_refused(text, message):
    with pytest.raises(RuntimeError, match=message):
        serial.loads(text)
