"""Runs the suite compiled where there is a GPU, and in Triton's interpreter elsewhere."""

import os
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

from tritensor.core.device import INTERPRETED
from tritensor.engine import dispatch, store

torch.set_num_threads(1)

# Seeded. A first example compiles kernels, so none has a deadline, and a quick run shrinks none.
_seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("quick", _seeded, max_examples=2, phases=[Phase.generate])
settings.register_profile("thorough", _seeded, max_examples=200)
settings.load_profile("quick")


def _call_without_patching(self, *args, **kwargs):
    """The interpreter patches `tl` at a launch and again at every nested call, which is most of
    the suite's time. The second is needed only by Triton's own functions, which use `tl.core`."""
    if self.fn.__module__.startswith("tritensor"):
        return self.rewrite()(*args, **kwargs)
    return _call(self, *args, **kwargs)


_call, InterpretedFunction.__call__ = InterpretedFunction.__call__, _call_without_patching
# Half of the rest goes into overflow checks, whose results only debug mode looks at.
interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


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
