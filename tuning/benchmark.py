"""Times tritensor beside its peers on the workloads, and checks every result."""

import argparse
import importlib.metadata
import json
import multiprocessing
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import charts
import measuring
import peers
import report
import workloads

from tritensor.autotuning.cases import Case
from tritensor.autotuning.sweep import require_gpu

_MAX_WORKERS = 12  # Each holds a case's tensors on the GPU while it compiles.


def main() -> int:
    arguments = _parse_arguments()
    cases = [
        *workloads.reductions(),
        *workloads.fused(),
        *workloads.random_reductions(arguments.random_reductions, arguments.seed),
        *workloads.contractions(),
        *workloads.random_contractions(arguments.random_contractions, arguments.seed),
    ]
    cases = [case for case in cases if _matches(arguments.only, case)]
    if not cases:
        sys.exit(f"No case matches {arguments.only!r}.")
    gpu = require_gpu()
    libraries = list(dict.fromkeys(["tritensor", "torch", *arguments.peers]))
    entries = [
        (case, libraries[:2] if _matches(arguments.torch_only, case) else libraries)
        for case in cases
    ]
    rows = _measure(entries, min(arguments.workers, len(cases)))

    packages = {"triton", *(name.partition(".")[0] for name in libraries)} - {"tritensor", "cupy"}
    versions = {name: importlib.metadata.version(name) for name in sorted(packages)}
    heading = json.dumps({"gpu": gpu.name, "versions": versions, "seed": arguments.seed})
    arguments.results.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    (arguments.results / "benchmark.json").write_text(f'{heading[:-1]}, "cases": [\n{lines}\n]}}\n')
    charts.benchmark_chart(report.group_ratios(rows), gpu.name, arguments.results / "benchmark.png")
    print(
        report.cases_table(rows), report.groups_table(rows), report.targets_table(rows), sep="\n\n"
    )

    wrong = [row["name"] for row in rows if not row["libraries"]["tritensor"]["right"]]
    if wrong:
        print(f"Wrong results: {', '.join(wrong)}", file=sys.stderr)
    return 1 if wrong else 0


def _matches(pattern: str, case: Case) -> bool:
    return bool(re.search(pattern, f"{case.family}/{case.name}"))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="searched for in each case's family/name")
    add(
        "--peers",
        nargs="*",
        choices=peers.LIBRARIES,
        default=peers.installed(),
        help="torch always runs",
    )
    add(
        "--torch-only",
        default="^(random|tccg_out)",
        metavar="REGEX",
        help="cases with no other peer",
    )
    add("--random-reductions", type=int, default=0, metavar="COUNT")
    add("--random-contractions", type=int, default=0, metavar="COUNT")
    add("--seed", type=int, default=0, help="of the random shapes")
    add("--workers", type=int, default=min(os.cpu_count() or 1, _MAX_WORKERS))
    add(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results",
        help="folder for the JSON and the chart",
    )
    return parser.parse_args()


def _measure(entries: Sequence[measuring.Entry], workers: int) -> list[measuring.Row]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        barrier, gpu = manager.Barrier(workers), manager.Lock()
        shares = [
            pool.submit(measuring.measure_share, entries[i::workers], barrier, gpu)
            for i in range(workers)
        ]
        rows = {row["name"]: row for share in shares for row in share.result()}
    return [rows[case.name] for case, _ in entries]


if __name__ == "__main__":
    sys.exit(main())
