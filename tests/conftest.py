"""Runs the suite compiled where there is a GPU, and in Triton's interpreter elsewhere."""

import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton.language as tl
from triton.runtime import interpreter

from tritensor.core.device import INTERPRETED
from tritensor.engine import dispatch, store

torch.set_num_threads(1)

# Seeded. A first example compiles kernels, so none has a deadline, and a quick run shrinks none.
_seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _seeded, max_examples=2, phases=[Phase.generate])
settings.register_profile("thorough", _seeded, max_examples=200)
settings.load_profile("quick")


def _hasten_the_interpreter():
    """Without this, most of the suite's time goes into Triton's own bookkeeping."""
    # It patches `tl` at every launch and nested call, and this process compiles nothing between.
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()
    # Only debug mode looks at its checks for overflow.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    def construct_once(self, element, shape):
        if (key := (element.name, *map(int, shape))) not in block_types:
            construct(self, element, shape)
        self.__dict__ = block_types.setdefault(key, vars(self))

    block_types = {}
    construct, tl.block_type.__init__ = tl.block_type.__init__, construct_once


if INTERPRETED:
    _hasten_the_interpreter()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and INTERPRETED:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    """No test sees the user's tuning cache, or plans that another test forced."""
    monkeypatch.setenv("TRITENSOR_CACHE_DIR", str(tmp_path / "cache"))
    store.reread()
    dispatch.forget_plans()
    torch.manual_seed(0)
