"""Picks a sweep's winners with the neighbouring buckets in view.

A bucket is measured on one shape and layout but serves many, while the heuristic sees the problem
at hand. So a configuration takes its place only where it is clearly faster, and seldom slower
nearby.
"""

import math
from collections.abc import Mapping, Sequence

import triton

from tritensor.core.keys import Key, distance, tunable
from tritensor.engine.table import Entries
from tritensor.tools.trials import Trial

_DECAY = 2.5  # Of a neighbour's weight, for each doubling of a size.
_LOSS_WEIGHT = 3  # A loss to the heuristic counts as this many gains of its size.


def winners(measured: Mapping[Key, Sequence[Trial]]) -> Entries:
    """Each bucket's first trial is the heuristic's."""
    gains = {key: _gains(trials) for key, trials in measured.items()}

    def winner(key: Key) -> triton.Config | None:
        nearby = [
            (_DECAY ** -distance(key, other), by_config)
            for other, by_config in gains.items()
            if other.family == key.family
        ]

        def mean_gain(config: triton.Config) -> float:
            known = [
                (weight, by_config[config]) for weight, by_config in nearby if config in by_config
            ]
            return sum(w * gain for w, gain in known) / sum(w for w, _ in known)

        best = max(gains[key], key=mean_gain)
        least = tunable(key.family).least_gain
        return best if not measured[key][0].microseconds or mean_gain(best) > least else None

    return {key: winner(key) for key in measured if gains[key]}


def _gains(trials: Sequence[Trial]) -> dict[triton.Config, float]:
    """The logarithm of each accepted candidate's speed-up over the heuristic, losses weighted."""
    times = {trial.config: trial.microseconds for trial in trials if trial.microseconds}
    baseline = trials[0].microseconds or min(times.values(), default=math.nan)
    gains = {config: math.log(baseline / time) for config, time in times.items()}
    return {config: min(gain, _LOSS_WEIGHT * gain) for config, gain in gains.items()}
