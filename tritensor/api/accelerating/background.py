"""Compiles the kernels of calls that do not wait for them.

Compiling holds Python's lock for most of a second, so it is left to another process. That fills
Triton's disk cache, from which a thread here loads the kernels.
"""

import contextlib
import functools
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from tritensor.api.accelerating import trials
from tritensor.api.accelerating.descriptions import Description
from tritensor.core import device as devices
from tritensor.core.problem import Problem
from tritensor.core.program import Launch
from tritensor.engine.planning import make_plan
from tritensor.runtime import compiler, signatures

_COMPILING_THREADS = 4


class Compilation:
    """Of one kind of call. It starts when it is first polled."""

    def __init__(
        self, call: Description, problems: Sequence[Problem], device: torch.device
    ) -> None:
        self.call, self.problems, self.device = call, problems, device
        self._has_started, self._has_ended = False, devices.INTERPRETED

    def poll(self) -> bool:
        """Whether the call would now run without compiling."""
        if not (self._has_started or self._has_ended):
            self._has_started = True
            self.launches = _launches(self.problems, devices.describe(self.device))
            self._has_ended = compiler.has_loaded(self.launches, self.device)
            if not self._has_ended:
                _requests().put(self)
        return self._has_ended

    def end(self) -> None:
        with contextlib.suppress(Exception):  # The call will meet the fault, and deal with it.
            compiler.load(self.launches, map(signatures.specialisation, self.launches), self.device)
        self._has_ended = True


def _launches(problems: Sequence[Problem], gpu: devices.Device) -> list[Launch]:
    return [launch for problem in problems for launch in make_plan(problem, gpu).program.launches]


@functools.cache
def _requests() -> queue.SimpleQueue[Compilation]:
    requests: queue.SimpleQueue[Compilation] = queue.SimpleQueue()
    threading.Thread(target=_serve, args=[requests], name="tritensor", daemon=True).start()
    return requests


def _serve(requests: queue.SimpleQueue[Compilation]) -> None:
    while True:
        batch = [requests.get(), *(requests.get() for _ in range(requests.qsize()))]
        if new := [each for each in batch if not compiler.has_loaded(each.launches, each.device)]:
            work = [(each.call, devices.describe(each.device)) for each in new]
            # Unlike a process of `multiprocessing`, it does not run the user's script again.
            command = [sys.executable, "-c", f"import {__name__} as work; work.compile_calls()"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            subprocess.run(command, input=pickle.dumps(work), env=environment, capture_output=True)
        for compilation in batch:
            compilation.end()


def compile_calls() -> None:
    """The other process's work, which comes on its standard input."""
    kernels = {}
    for call, gpu in pickle.load(sys.stdin.buffer):
        torch.backends.cuda.matmul.fp32_precision = "tf32" if call.allows_tf32 else "ieee"
        for launch in _launches(trials.run(call).problems, gpu):
            kernels[signatures.specialisation(launch), gpu] = launch, gpu
    with ThreadPoolExecutor(_COMPILING_THREADS) as pool:
        for launch, gpu in kernels.values():
            pool.submit(compiler.precompile, launch, gpu)
