"""Finds the definitions of a call's statistics."""

import torch

from tritensor.reducers import (
    custom,
    entropy,
    extrema,
    logsumexp,
    moments,
    norms,
    products,
    ranking,
    sequences,
    sums,
)
from tritensor.reducers.definition import BuiltIn, Definition, Request
from tritensor.reducers.reducer import Reducer

Wanted = tuple[str | Reducer, ...]

BUILT_INS: dict[object, BuiltIn] = {
    name: built_in
    for module in (sums, products, extrema, moments, norms, logsumexp, entropy, ranking, sequences)
    for name, built_in in module.BUILT_INS.items()
}
PAIRS: dict[object, tuple[str, str]] = {
    "aminmax": ("amin", "amax"),
    "var_mean": ("var", "mean"),
    "std_mean": ("std", "mean"),
}


RESULT_COUNTS: dict[object, int] = {
    name: len(built_in.define(Request(str(name), torch.float32)).statistic.result_dtypes)
    for name, built_in in BUILT_INS.items()
} | dict.fromkeys(PAIRS, 2)


def unpaired(wanted: Wanted) -> Wanted:
    """Checks the names, and replaces those that stand for two statistics."""
    for one in wanted:
        if not (isinstance(one, Reducer) or one in BUILT_INS or one in PAIRS):
            names = (name for name in (*BUILT_INS, *PAIRS) if str(name).isidentifier())
            raise ValueError(
                f"unknown statistic {one!r}: expected a tritensor.Reducer or one of "
                + ", ".join(map(str, names))
            )
    return tuple(each for one in wanted for each in PAIRS.get(one, (one,)))


def require_taken(keyword: str, wanted: Wanted) -> None:
    takers = [name for name, built_in in BUILT_INS.items() if built_in.keyword == keyword]
    if not any(one in takers for one in wanted):
        names = ", ".join(name for name in map(str, takers) if name.isidentifier())
        raise TypeError(f"got {keyword}=, which only {names} take")


def define(statistic: str | Reducer, request: Request) -> Definition:
    if isinstance(statistic, Reducer):
        definition = custom.define(statistic, request)
    else:
        definition = BUILT_INS[statistic].define(request._replace(name=statistic))
    differs_in_counts = request.masked or definition.statistic.skips_nan
    return definition.counting() if differs_in_counts else definition
