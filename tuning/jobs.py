"""Runs jobs in several processes, which compile side by side and then time one at a time."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch

Row = dict[str, Any]
"""One job's figures, as they stand in the JSON file."""


class Job(NamedTuple):
    family: str
    name: str
    warm_up: Callable[[], Callable[[], Row]]
    """Compiles, and returns the function that measures."""


def run(jobs: Sequence[Job], workers: int) -> list[Row]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        barrier, gpu = manager.Barrier(workers), manager.Lock()
        futures = [pool.submit(_run_share, jobs[i::workers], barrier, gpu) for i in range(workers)]
        shares = [future.result() for future in futures]
    return [
        {"name": job.name, "family": job.family, **shares[i % workers][i // workers]}
        for i, job in enumerate(jobs)
    ]


def _run_share(share: Sequence[Job], barrier: Any, gpu: Any) -> list[Row]:
    measurers = []
    try:
        for job in share:
            measurers.append(job.warm_up())
            torch.cuda.empty_cache()
    finally:
        barrier.wait()
    with gpu:
        rows = [measure() for measure in measurers]
        torch.cuda.empty_cache()
    return rows
