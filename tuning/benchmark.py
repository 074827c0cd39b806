"""Times tritensor beside its peers on the workloads, and checks every result."""

import argparse
import importlib
import json
import os
import re
import sys
from pathlib import Path

import charts
import drop_in
import fused_products
import growth
import interfaces
import jobs
import measuring
import peers
import report
import segments
import workloads
from fused_products import AnyCase

from tritensor.tools.sweep import require_gpu

_MAX_WORKERS = 12  # Each holds a case's tensors on the GPU while it compiles.


def main() -> int:
    arguments = _parse_arguments()
    cases: list[AnyCase] = [
        *workloads.reductions(),
        *workloads.composed(),
        *workloads.random_reductions(arguments.random_reductions, arguments.seed),
        *workloads.contractions(),
        *workloads.special_values(),
        *fused_products.cases(),
        *workloads.slices(),
        *segments.all_cases(),
        *workloads.random_slices(arguments.random_slices, arguments.seed),
        *workloads.random_contractions(arguments.random_contractions, arguments.seed),
    ]
    libraries = list(dict.fromkeys(["tritensor", "torch", *arguments.peers]))
    wanted = [
        measuring.job(case, libraries[:2] if _matches(arguments.torch_only, case) else libraries)
        for case in cases
    ]
    wanted += [*interfaces.all_jobs(), *growth.all_jobs()]
    wanted += drop_in.all_jobs("torch.compile" in libraries)
    wanted = [job for job in wanted if _matches(arguments.only, job)]
    if not wanted:
        sys.exit(f"No case matches {arguments.only!r}.")
    baseline = arguments.baseline and arguments.baseline.read_bytes()
    gpu, path = require_gpu(), arguments.results / "benchmark.json"
    earlier = json.loads(path.read_bytes()) if arguments.update else {"versions": {}, "cases": []}
    if (earlier.get("gpu", gpu.name), earlier.get("seed", arguments.seed)) != (
        gpu.name,
        arguments.seed,
    ):
        sys.exit(f"{path} is of another GPU or seed, so it cannot be updated.")
    rows = jobs.run(wanted, min(arguments.workers, len(wanted)))
    failures = len(wanted) - len(rows)
    rows = _updated(earlier["cases"], rows)

    packages = {"triton", *(name.partition(".")[0] for name in libraries)} - {*peers.OURS, "cupy"}
    versions = {name: importlib.import_module(name).__version__ for name in sorted(packages)}
    versions = earlier["versions"] | versions
    heading = json.dumps({"gpu": gpu.name, "versions": versions, "seed": arguments.seed})
    arguments.results.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    path.write_text(f'{heading[:-1]}, "cases": [\n{lines}\n]}}\n')
    if ratios := report.group_ratios(rows):
        charts.benchmark_chart(ratios, gpu.name, arguments.results / "benchmark.png")
    print(report.cases_table(rows), *report.summaries(rows), sep="\n\n")
    if baseline:
        print(f"\n{report.comparison_table(rows, json.loads(baseline)['cases'])}")

    wrong = report.wrong(rows)
    if wrong:
        print(f"Wrong results: {', '.join(wrong)}", file=sys.stderr)
    if failures:
        print(f"{failures} cases failed.", file=sys.stderr)
    return 1 if wrong or failures else 0


def _updated(earlier: list[jobs.Row], rows: list[jobs.Row]) -> list[jobs.Row]:
    """Other libraries keep their earlier figures where they did not run again."""
    cases = {(row["family"], row["name"]): row for row in earlier}
    for row in rows:
        key = row["family"], row["name"]
        figures = cases.get(key, row)["libraries"]
        kept = {name: figures[name] for name in figures if name not in peers.OURS}
        cases[key] = row | {"libraries": row["libraries"] | kept | row["libraries"]}
    return [*cases.values()]


def _matches(pattern: str, case: AnyCase | jobs.Job) -> bool:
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
        default="^(random|tccg_out|special)",
        metavar="REGEX",
        help="cases with no other peer",
    )
    add("--random-reductions", type=int, default=0, metavar="COUNT")
    add("--random-contractions", type=int, default=0, metavar="COUNT")
    add("--random-slices", type=int, default=0, metavar="COUNT", help="scans and normalisations")
    add("--seed", type=int, default=0, help="of the random shapes")
    add("--workers", type=int, default=min(os.cpu_count() or 1, _MAX_WORKERS))
    add(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results",
        help="folder for the JSON and the chart",
    )
    add("--update", action="store_true", help="keep the JSON's figures that do not run again")
    add("--baseline", type=Path, metavar="JSON", help="another run, to compare with group by group")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
