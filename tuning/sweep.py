"""Sweeps the candidate configurations over the size buckets, and writes this GPU's table."""

import argparse
import json
from pathlib import Path
from typing import Any

import charts

from tritensor.core.keys import Key, config_fields, make_config
from tritensor.engine import store, table
from tritensor.tools import buckets, smoothing, sweep, trials

RESULTS = Path(__file__).parent / "results"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sweep.add_arguments(parser)
    parser.add_argument("--table", type=Path, default=store.SHIPPED_PATH, help="to add winners to")
    parser.add_argument("--results", type=Path, default=RESULTS, help="for trials and heat maps")
    arguments = parser.parse_args()

    gpu = sweep.require_gpu()
    arguments.results.mkdir(parents=True, exist_ok=True)
    log = arguments.results / "trials.jsonl"
    done = set() if arguments.again else set(_finished(log, gpu.name))
    for outcome in sweep.sweep(buckets.cases(), done, arguments.only, arguments.workers):
        with log.open("a") as file:
            # The newline comes first, so that a line cut off by an interruption stays apart.
            file.write("\n" + json.dumps(_record(gpu.name, outcome)))
        for reason in {trial.rejection for trial in outcome.trials if trial.rejection}:
            print(f"rejected for {outcome.case.name}: {reason}")
    records = _finished(log, gpu.name)
    measured = {
        key: [trials.Trial(make_config(**fields), time) for fields, time in record["trials"]]
        for key, record in records.items()
    }
    table.update(arguments.table, gpu.name, smoothing.winners(measured))
    charts.heat_maps(records.values(), gpu.name, arguments.results / "heat_maps.png")
    print(f"Wrote {arguments.table} and {arguments.results}")


def _record(gpu: str, outcome: sweep.Outcome) -> dict[str, Any]:
    return {
        "gpu": gpu,
        "family": outcome.key.family,
        "sizes": outcome.key.sizes,
        "case": outcome.case.name,
        "trials": [
            [config_fields(trial.config), trial.microseconds and round(trial.microseconds, 2)]
            for trial in outcome.trials
        ],
    }


def _finished(log: Path, gpu: str) -> dict[Key, dict[str, Any]]:
    lines = log.read_text().splitlines() if log.exists() else []
    records = [json.loads(line) for line in lines if line.endswith("]]}")]
    return {Key(r["family"], tuple(r["sizes"])): r for r in records if r["gpu"] == gpu}


if __name__ == "__main__":
    main()
