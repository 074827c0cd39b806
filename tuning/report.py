"""Summarises the benchmark's rows, and sets the project's speed targets beside their figures."""

import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from drop_in import FLOAT32, HALF, HOST_BOUND
from functions import SIZES
from growth import FACTOR
from interfaces import INTERFACES
from jobs import Row
from peers import OURS, VARIANTS
from tabulate import tabulate

_MIB = 2**20
_REDUCTIONS = "full|inner|outer|middle|scattered|strided"
_APPLIED = "irregular|model|science|multi"
_SMALL = ".*, 4 [KM]B"
_CONTRACTIONS = f"tccg|tccg_out|{_APPLIED}|skinny|gemm"


def _time(row: Row, library: str = "tritensor", field: str = "microseconds") -> float:
    return row["libraries"][library][field]


def _over_floor(row: Row) -> float:
    return _time(row) / row["floor"]


def _speed_up(row: Row) -> float:
    return _time(row, "torch") / _time(row)


def _over_default(variant: str, row: Row) -> float:
    return _time(row, variant) / _time(row)


def _scratch(row: Row) -> float:
    return row["libraries"]["tritensor"]["scratch_bytes"] / _MIB


def _bytes_ratio(row: Row, field: str, library: str, over: str) -> float:
    """Anything under a MiB counts as one, so that a few bytes more than none are no large ratio."""
    first, other = (max(row["libraries"][name][field], _MIB) for name in (library, over))
    return first / other


def _select(rows: Sequence[Row], families: str, name: str = "", dtype: str = ".*") -> list[Row]:
    return [
        row
        for row in rows
        if re.fullmatch(families, row["family"])
        and re.match(name, row["name"])
        and re.fullmatch(dtype, row.get("dtype", ""))
    ]


class Measure(NamedTuple):
    name: str
    of_row: Callable[[Row], float]
    combine: Callable[[Sequence[float]], float]
    higher_is_better: bool
    needs: str = "tritensor"
    """The entrant that must have run."""


def _seconds(library: str) -> Measure:
    return Measure("most seconds", lambda row: _time(row, library) / 1e6, max, False)


def _programs(*names: str) -> tuple[str, str]:
    return "program", f"({'|'.join(names)})$"


_MEAN_TIME = Measure("time / floor", _over_floor, statistics.geometric_mean, False)
_WORST_TIME = Measure("worst time / floor", _over_floor, max, False)
_MEAN_SPEED_UP = Measure("speed-up", _speed_up, statistics.geometric_mean, True)
_WORST_SPEED_UP = Measure("least speed-up", _speed_up, min, True)
_MOST_SCRATCH = Measure("most scratch, MiB", _scratch, max, False)
_SLOW_DOWN = Measure("time / torch's", lambda row: 1 / _speed_up(row), max, False)
_GPU_SPEED_UP = _MEAN_SPEED_UP._replace(
    of_row=lambda row: (
        _time(row, "torch", "gpu_microseconds") / _time(row, field="gpu_microseconds")
    )
)
_OVER_COMPILED = Measure(
    "least over torch.compile", partial(_over_default, "torch.compile"), min, True, "torch.compile"
)
_MICROSECONDS = Measure("microseconds", _time, max, False)
_PEAK_MEMORY = Measure(
    "most memory / torch's",
    lambda row: _bytes_ratio(row, "peak_bytes", "tritensor", "torch"),
    max,
    False,
)
_INVARIANCE_COST, _HEURISTIC_COST, _TIME_GROWTH = (
    Measure(name, partial(_over_default, variant), statistics.geometric_mean, False, variant)
    for name, variant in (
        ("invariant / default", "batch_invariant"),
        ("heuristic / tuned", "heuristic"),
        ("time / original", "grown"),
    )
)
_SCRATCH_GROWTH = Measure(
    "most scratch / original",
    lambda row: _bytes_ratio(row, "scratch_bytes", "grown", "tritensor"),
    max,
    False,
)

_TARGETS: list[tuple[str, tuple[str, ...], Measure, float]] = [
    (
        "float sum, mean, prod, amax, amin",
        (_REDUCTIONS, "(sum|mean|prod|amax|amin)-", "b?float.*"),
        _MEAN_TIME,
        1.15,
    ),
    ("reductions", (_REDUCTIONS,), _MEAN_TIME, 1.08),
    ("reductions", (_REDUCTIONS,), _WORST_TIME, 1.4),
    ("reductions", (_REDUCTIONS,), _WORST_SPEED_UP, 0.97),
    ("random reductions", ("random_reduction",), _MEAN_TIME, 1.2),
    ("mean + var + amin + amax", ("statistics",), _WORST_TIME, 1.3),
    ("sum of squared differences", ("map",), _WORST_TIME, 1.15),
    (
        "all reductions",
        (f"{_REDUCTIONS}|random_reduction|statistics|map|custom",),
        _MOST_SCRATCH,
        16,
    ),
    *(
        (f"{family} {dtype}", (family, "", dtype), _MEAN_SPEED_UP, target)
        for family, targets in {
            "tccg": {"bfloat16": 2.2, "float32": 2.8, "float64": 1.5},
            "tccg_out": {"bfloat16": 3.5, "float32": 3.8, "float64": 2.1},
            "gemm": {"float32": 2.3, "float16": 1.0, "bfloat16": 0.9, "float64": 0.85},
        }.items()
        for dtype, target in targets.items()
    ),
    ("gemm float32 at 4096^3", ("gemm", "square_4096", "float32"), _MEAN_SPEED_UP, 3.5),
    ("float32 with NaN, masks, large values", ("special_values",), _SLOW_DOWN, 1.5),
    ("irregular, model, science, multi", (_APPLIED,), _MEAN_SPEED_UP, 2.5),
    ("skinny", ("skinny",), _MEAN_SPEED_UP, 7),
    ("contractions, not float64", (_CONTRACTIONS, "", "(?!float64).*"), _WORST_SPEED_UP, 0.9),
    ("contractions, float64", (_CONTRACTIONS, "", "float64"), _WORST_SPEED_UP, 0.85),
    ("small sum", ("small_call", "sum"), _SLOW_DOWN, 1.18),
    ("small einsum", ("small_call", "einsum"), _MEAN_SPEED_UP, 2),
    ("small logsumexp", ("small_call", "logsumexp"), _MEAN_SPEED_UP, 4),
    ("first call, cold cache", ("first_call",), _seconds("tritensor"), 2),
    ("sum on a new shape", ("new_shape", "sum"), _MICROSECONDS, 150),
    ("einsum on a new shape", ("new_shape", "einsum"), _MICROSECONDS, 350),
    ("with backward, up to 4 MB", ("backward", _SMALL), _MEAN_SPEED_UP, 1),
    ("with backward, up to 4 MB", ("backward", _SMALL), _WORST_SPEED_UP, 0.75),
    ("compiled, up to 4 MB", ("compiled", _SMALL), _MEAN_SPEED_UP, 0.9),
    ("eager", ("eager",), _WORST_SPEED_UP, 0.75),
    ("with backward, 400 MB", ("backward", ".*, 400 MB"), _WORST_SPEED_UP, 1),
    ("backward alone, 400 MB", ("gradient",), _WORST_SPEED_UP, 1),
    *(
        (name, ("program", f"{name}$"), _MEAN_SPEED_UP, target)
        for name, target in (("gpt2", 1.8), ("vit", 1.65), ("xlnet", 1.5), ("gatv2", 1.3))
    ),
    ("float32 programs", _programs(*FLOAT32), _MEAN_SPEED_UP, 1.4),
    ("programs that the GPU bounds", _programs(*FLOAT32, *HALF), _WORST_SPEED_UP, 0.99),
    ("programs that the host bounds", _programs(*HOST_BOUND), _WORST_SPEED_UP, 0.93),
    ("programs", ("program",), _PEAK_MEMORY, 1.05),
    *(
        (f"40 sizes through xlnet, {name}", ("varying_sizes",), _seconds(library), target)
        for name, library, target in (
            ("cold cache", "tritensor", 15),
            ("second process", "second process", 2),
            ("wait=False", "wait=False", 2),
        )
    ),
    *(
        (f"{name}, with backward", (f"training_{name}",), measure, 2)
        for name in ("model", "logsumexp", "var")
        for measure in (_GPU_SPEED_UP, _MEAN_SPEED_UP._replace(name="speed-up, by the clock"))
    ),
    *(
        (name, (families,), measure, target)
        for measure, target in ((_INVARIANCE_COST, 1.3), (_HEURISTIC_COST, 1.15))
        for name, families in (("reductions", _REDUCTIONS), ("contractions", _CONTRACTIONS))
    ),
    ("fused products", ("fused",), _MEAN_TIME, 2),
    ("fused products", ("fused",), _WORST_SPEED_UP, 1),
    ("fused products", ("fused",), _OVER_COMPILED, 0.8),
    ("ten nearest", ("ten_nearest",), _MEAN_SPEED_UP, 3),
    ("Sinkhorn step, with backward", ("sinkhorn",), _OVER_COMPILED, 1),
    ("normalisations", ("normalisation",), _MEAN_TIME, 1.2),
    ("normalisations", ("normalisation",), _WORST_TIME, 2),
    ("normalisations, with backward", ("normalisation_training",), _MEAN_SPEED_UP, 3.5),
    ("scans", ("scan",), _MEAN_TIME, 1.35),
    ("scans", ("scan",), _WORST_TIME, 2.2),
    ("random normalisations", ("random_normalisation",), _MEAN_TIME, 1.5),
    ("random scans", ("random_scan",), _MEAN_TIME, 1.5),
    ("all normalisations and scans", ("(random_)?(normalisation.*|scan)",), _WORST_SPEED_UP, 1),
    ("segments by offsets", ("offsets",), _MEAN_TIME, 1.3),
    ("segments by offsets", ("offsets",), _WORST_TIME, 2),
    ("shuffled groups", ("shuffled",), _MEAN_TIME, 2),
    ("shuffled groups", ("shuffled",), _WORST_TIME, 3),
    ("groups sorted before", ("sorted_before",), _MEAN_TIME, 1.4),
    ("all segments and groups", ("offsets|shuffled|sorted_before",), _WORST_SPEED_UP, 1),
    ("ten times the size", ("growth",), _TIME_GROWTH, FACTOR),
    ("ten times the size", ("growth",), _SCRATCH_GROWTH, FACTOR),
]

_GROUPS: dict[str, tuple[str, ...]] = {
    "reductions": (_REDUCTIONS,),
    "random reductions": ("random_reduction",),
    "four statistics": ("statistics",),
    "squared error": ("map",),
    "user's reducer": ("custom",),
    **{
        f"{family} {dtype}": (family, "", dtype)
        for family in ("tccg", "tccg_out")
        for dtype in ("bfloat16", "float32", "float64")
    },
    "applied contractions": (_APPLIED,),
    "skinny": ("skinny",),
    "gemm half": ("gemm", "", "b?float16"),
    "gemm float32": ("gemm", "", "float32"),
    "gemm float64": ("gemm", "", "float64"),
    "random contractions": ("random_contraction",),
    "fused products": ("fused",),
    "normalisations": ("normalisation",),
    "random normalisations": ("random_normalisation",),
    "scans": ("scan",),
    "random scans": ("random_scan",),
    "segments by offsets": ("offsets",),
    "shuffled groups": ("shuffled",),
    "groups sorted before": ("sorted_before",),
}


def _libraries(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(library for row in rows for library in row["libraries"]))


def group_ratios(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Each library's time / floor in each group, over the cases that it ran."""
    groups = {name: _select(rows, *selection) for name, selection in _GROUPS.items()}
    return {
        name: {
            library: statistics.geometric_mean(
                _time(row, library) / row["floor"] for row in chosen if library in row["libraries"]
            )
            for library in _libraries(chosen)
            if library not in VARIANTS
        }
        for name, chosen in groups.items()
        if chosen
    }


def wrong(rows: Sequence[Row]) -> list[str]:
    return [
        f"{row['family']}/{row['name']} ({library})"
        for row in rows
        for library in OURS
        if row["libraries"].get(library, {}).get("right") is False
    ]


def cases_table(rows: Sequence[Row]) -> str:
    lines = [
        {"microseconds": f"{row['family']}/{row['name']}", "floor": row.get("floor")}
        | {library: _time(row, library) for library in row["libraries"]}
        for row in rows
    ]
    return tabulate(lines, "keys", "github", floatfmt=".1f")


def summaries(rows: Sequence[Row]) -> list[str]:
    tables = groups_table, targets_table, _interfaces_table, _programs_table
    return [text for table in tables if (text := table(rows))]


def _interfaces_table(rows: Sequence[Row]) -> str:
    def cell(interface: str, size: str) -> str:
        chosen = [_speed_up(row) for row in _select(rows, interface, f".*, {size}")]
        return f"{statistics.geometric_mean(chosen):.2f} ({min(chosen):.2f})" if chosen else ""

    lines = [
        {"speed-up (least)": interface} | {size: cell(interface, size) for size in SIZES}
        for interface in INTERFACES
        if _select(rows, interface)
    ]
    return tabulate(lines, "keys", "github")


def _programs_table(rows: Sequence[Row]) -> str:
    lines = [
        {"speed-up": row["name"], "torch, ms": _time(row, "torch") / 1000}
        | {
            library: _time(row, "torch") / _time(row, library)
            for library in row["libraries"]
            if library != "torch"
        }
        | {"memory / torch's": _PEAK_MEMORY.of_row(row)}
        for row in _select(rows, "program")
    ]
    return tabulate(lines, "keys", "github", floatfmt=".2f")


def groups_table(rows: Sequence[Row]) -> str:
    lines = [{"time / floor": name, **ratios} for name, ratios in group_ratios(rows).items()]
    return tabulate(lines, "keys", "github", floatfmt=".2f")


def targets_table(rows: Sequence[Row]) -> str:
    """Speed-ups are over torch."""
    lines = []
    for name, selection, measure, target in _TARGETS:
        if chosen := [
            row for row in _select(rows, *selection) if measure.needs in row["libraries"]
        ]:
            figure = measure.combine([measure.of_row(row) for row in chosen])
            is_met = figure >= target if measure.higher_is_better else figure <= target
            lines.append(
                [name, len(chosen), measure.name, target, figure, "yes" if is_met else "no"]
            )
    headers = ["cases", "count", "measure", "target", "measured", "met"]
    return tabulate(lines, headers, "github", floatfmt=("", "", "", "g", ".2f"))


def comparison_table(rows: Sequence[Row], baseline: Sequence[Row]) -> str:
    """tritensor's time over its time in another run, and its least speed-up over torch."""
    earlier = {(row["family"], row["name"]): _time(row) for row in baseline}
    shared = [row for row in rows if (row["family"], row["name"]) in earlier]
    lines = [
        [
            name,
            statistics.geometric_mean(
                _time(row) / earlier[row["family"], row["name"]] for row in chosen
            ),
            min(map(_speed_up, chosen)),
        ]
        for name, selection in (_GROUPS | {name: (name,) for name in INTERFACES}).items()
        if (chosen := _select(shared, *selection))
    ]
    return tabulate(lines, ["cases", "time / baseline", "least speed-up"], "github", floatfmt=".3f")
