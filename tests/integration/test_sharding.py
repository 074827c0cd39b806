"""DTensors over real processes: gloo on loopback in the interpreter, and NCCL on GPUs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import run_python

from tritensor.core.device import INTERPRETED


@pytest.mark.parametrize("ranks", [2, 3] if INTERPRETED else [min(torch.cuda.device_count(), 4)])
def test_sharded_results_are_those_of_the_whole(ranks, tmp_path):
    script = Path(__file__).with_name("sharded_checks.py")

    def run(rank):
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        return run_python(script, rank, ranks, tmp_path / "rendezvous", **loopback)

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(run, range(ranks)))
    assert all(result.stdout.endswith("passed\n") for result in results), "\n".join(
        result.stderr for result in results
    )
