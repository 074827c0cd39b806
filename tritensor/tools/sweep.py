"""Tunes a list of cases: compiles their candidates side by side, then measures one at a time."""

import argparse
import functools
import multiprocessing
import re
import sys
from collections.abc import Hashable, Iterator, Sequence, Set
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

import torch
import triton
from tqdm import tqdm

from tritensor.core import device as devices
from tritensor.core.device import Device
from tritensor.core.keys import Key
from tritensor.core.problem import Problem
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import Plan, make_plan
from tritensor.runtime import compiler, signatures
from tritensor.tools import cases, timing, trials
from tritensor.tools.slice_cases import Case


class Outcome(NamedTuple):
    case: Case
    key: Key
    trials: list[trials.Trial]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="families to tune, as 'outer/2B'"
    )
    parser.add_argument("--again", action="store_true", help="measure finished buckets again")
    parser.add_argument("--workers", type=int, help="processes that compile (default: one a core)")


def require_gpu() -> Device:
    if devices.INTERPRETED or not torch.cuda.is_available():
        sys.exit("Measuring needs an NVIDIA GPU, and TRITON_INTERPRET unset.")
    return devices.describe(torch.device("cuda", torch.cuda.current_device()))


def sweep(
    wanted: Sequence[Case], done: Set[Key], only: str = "", workers: int | None = None
) -> Iterator[Outcome]:
    """Measure the first case of each size bucket that is not done, on the current GPU."""
    gpu, device = require_gpu(), torch.device("cuda")
    todo: dict[Key, Case] = {}
    for case in wanted:
        key = _problem(case).key(gpu)
        if key is not None and key not in done and re.search(only, key.family):
            todo.setdefault(key, case)

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(workers, context)
    try:
        plans = {}
        compiling: dict[Key, list[Future[None]]] = {}
        seen: set[Hashable] = set()
        for key, case in todo.items():
            plans[key], compiling[key] = trials.candidate_plans(_problem(case), gpu), []
            for plan in plans[key]:
                kernels = set(map(signatures.specialisation, plan.program.launches))
                if not kernels <= seen:
                    seen |= kernels
                    compiling[key].append(pool.submit(_compile, case, plan.config, gpu))
        for key, case in tqdm(todo.items(), "tuning", unit="bucket", mininterval=1):
            for future in compiling.pop(key):
                future.result()
            yield Outcome(case, key, _measure(case, plans.pop(key), device))
    finally:
        pool.shutdown(cancel_futures=True)


def _measure(case: Case, plans: list[Plan], device: torch.device) -> list[trials.Trial]:
    input_sets = timing.rotation(lambda: case.inputs(device))
    first = input_sets[0]
    is_right = functools.partial(cases.admits, case.expect(*first))
    return trials.run_trials(plans, input_sets, is_right)


@functools.cache
def _problem(case: Case) -> Problem:
    (problem,) = problems_of(case.call, *case.inputs(torch.device("meta")))
    return problem


def _compile(case: Case, config: triton.Config, gpu: Device) -> None:
    for launch in make_plan(_problem(case), gpu, config).program.launches:
        compiler.precompile(launch, gpu)
