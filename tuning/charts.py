"""Draws the sweep's heat maps and the benchmark's chart."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullFormatter, ScalarFormatter

_KERNELS = ("full", "inner", "outer", "contraction", "scan", "write_back")
_EIGEN_SIZE = (256, 128)

Size = tuple[int, int]


def heat_maps(records: Iterable[Mapping[str, Any]], gpu: str, path: Path) -> None:
    """For each kernel, how much slower than a bucket's best each size of block is."""
    slowdowns: dict[str, dict[Size, list[float]]] = {
        kernel: defaultdict(list) for kernel in _KERNELS
    }
    for record in records:
        best: dict[Size, float] = {}
        for config, time in record["trials"]:
            size = config["BLOCK_SIZE"], config["ELEMENTS_PER_THREAD"]
            if time:
                best[size] = min(time, best.get(size, time))
        for size, time in best.items():
            slowdowns[record["family"].partition("/")[0]][size].append(time / min(best.values()))

    figure = Figure(figsize=(11, 9), layout="constrained")
    figure.suptitle(f"Time over each bucket's best, geometric mean, on {gpu}. Outlined: 256 x 128")
    for kernel, axes in zip(_KERNELS, figure.subplots(3, 2).flat, strict=True):
        axes.set(title=kernel, xlabel="ELEMENTS_PER_THREAD", ylabel="BLOCK_SIZE")
        if slowdowns[kernel]:
            _heat_map(
                axes, {size: statistics.geometric_mean(s) for size, s in slowdowns[kernel].items()}
            )
    figure.savefig(path, dpi=90)


def _heat_map(axes: Axes, cells: Mapping[Size, float]) -> None:
    rows, columns = (sorted(set(sizes)) for sizes in zip(_EIGEN_SIZE, *cells, strict=True))
    grid = np.array([[cells.get((row, column), np.nan) for column in columns] for row in rows])
    axes.imshow(grid, cmap="YlOrRd", vmin=1, vmax=1.8, aspect="auto")
    axes.set_xticks(range(len(columns)), map(str, columns))
    axes.set_yticks(range(len(rows)), map(str, rows))
    for (row, column), value in cells.items():
        axes.text(columns.index(column), rows.index(row), f"{value:.2f}", ha="center", va="center")
    corner = columns.index(_EIGEN_SIZE[1]) - 0.5, rows.index(_EIGEN_SIZE[0]) - 0.5
    axes.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=3, clip_on=False))


def benchmark_chart(ratios: Mapping[str, Mapping[str, float]], gpu: str, path: Path) -> None:
    """`ratios` has each group's time / floor, by library."""
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    libraries = dict.fromkeys(library for group in ratios.values() for library in group)
    for library, marker in zip(libraries, "osD^v", strict=False):
        times = [group.get(library, np.nan) for group in ratios.values()]
        size = 70 if library == "tritensor" else 25
        axes.scatter(times, list(ratios), size, marker=marker, label=library, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log", xlabel="time / hardware floor (geometric mean, lower is better)", title=gpu
    )
    axes.set_xticks([tick for tick in (1, 1.5, 2, 3, 5, 10, 20, 50) if tick < axes.get_xlim()[1]])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(libraries))
    figure.savefig(path, dpi=100)
