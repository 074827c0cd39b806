"""Runs jobs in several processes, which compile side by side and then time one at a time."""

import contextlib
import logging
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
    """The rows of the jobs that did not fail."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        barrier, gpu = manager.Barrier(workers), manager.Lock()
        futures = [pool.submit(_run_share, jobs[i::workers], barrier, gpu) for i in range(workers)]
        shares = [future.result() for future in futures]
    return [
        {"name": job.name, "family": job.family, **row}
        for i, job in enumerate(jobs)
        if (row := shares[i % workers][i // workers])
    ]


def _run_share(share: Sequence[Job], barrier: Any, gpu: Any) -> list[Row | None]:
    measurers = [_attempt(job, job.warm_up) for job in share]
    barrier.wait()
    with gpu:
        pairs = zip(share, measurers, strict=True)
        return [measure and _attempt(job, measure) for job, measure in pairs]


def _attempt(job: Job, step: Callable[[], Any]) -> Any:
    """None if it fails, since one job must not cost a long run its other results."""
    try:
        return step()
    except Exception:
        logging.exception("%s/%s failed", job.family, job.name)
    finally:
        with contextlib.suppress(RuntimeError):  # After a fault, the GPU refuses everything.
            torch.cuda.empty_cache()
