"""The `tritensor` command."""

import argparse
import os
import runpy
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
import triton

from tritensor.api.accelerating.block import accelerate
from tritensor.core import device as devices
from tritensor.core.version import VERSION
from tritensor.engine import store, table
from tritensor.tools import buckets, demo, smoothing, sweep, trials


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tritensor", description="Triton reductions and contractions."
    )
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("demo", help="run each kernel and check it against torch").set_defaults(
        run=_demo
    )
    commands.add_parser("info", help="show versions, GPUs and tuning tables").set_defaults(
        run=_info
    )
    tune = commands.add_parser("tune", help="tune this GPU, into the user's cache")
    sweep.add_arguments(tune)
    tune.set_defaults(run=_tune)
    run = commands.add_parser("run", help="run a script inside accelerate(), and print the report")
    run.add_argument("--no-wait", action="store_true", help="as accelerate(wait=False)")
    run.add_argument("script", type=Path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    run.set_defaults(run=_run)
    arguments = parser.parse_args(argv)
    return arguments.run(arguments)


def _demo(arguments: argparse.Namespace) -> int:
    if devices.INTERPRETED or torch.cuda.is_available():
        return 0 if demo.run() else 1
    # Triton reads the variable on import, which has already happened in this process.
    command = [sys.executable, "-m", "tritensor", "demo"]
    return subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}).returncode


def _info(arguments: argparse.Namespace) -> int:
    print("tritensor", VERSION)
    for package in (torch, triton):
        print(package.__name__, package.__version__)
    print("interpreter", "on" if devices.INTERPRETED else "off")
    print("tuning cache", store.cache_path())
    names = dict.fromkeys(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    for name in names:
        cached, shipped = (len(tuned.get(name, ())) for tuned in (store.cached(), store.shipped()))
        print(f"{name}: {cached} buckets in the cache, {shipped} in the shipped table")
    if not names:
        print("no GPU")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    script: Path = arguments.script
    if not script.is_file():
        sys.exit(f"tritensor: {script} is not a file")
    sys.argv, sys.path[0] = [str(script), *arguments.arguments], str(script.resolve().parent)
    with accelerate(wait=not arguments.no_wait) as report:
        try:
            runpy.run_path(str(script), run_name="__main__")
        finally:
            print(report)
    return 0


def _tune(arguments: argparse.Namespace) -> int:
    gpu, path = sweep.require_gpu(), store.cache_path()
    try:
        table.update(path, gpu.name, {})  # Find out before measuring that nothing can be kept.
        done = set() if arguments.again else set(store.cached().get(gpu.name, ()))
        measured = {}
        for outcome in sweep.sweep(buckets.cases(), done, arguments.only, arguments.workers):
            table.update(path, gpu.name, {outcome.key: trials.winner(outcome.trials)})
            measured[outcome.key] = outcome.trials
        table.update(path, gpu.name, smoothing.winners(measured))
    except table.TableError as error:
        sys.exit(f"tritensor: {error}")
    print(f"The tuning for {gpu.name} is in {path}")
    return 0
