"""Picks a sweep's winners with the neighbouring buckets in view.

A bucket is measured on one shape but serves many. A configuration that also does well nearby is
the safer one, and a table that seldom changes its mind compiles fewer kernels.
"""

import math
from collections.abc import Mapping, Sequence

import triton

from tritensor.autotuning.keys import Key, distance
from tritensor.autotuning.table import Entries
from tritensor.autotuning.trials import Trial

_DECAY = 1.5  # For each doubling of a size; it predicted left-out buckets best.


def winners(measured: Mapping[Key, Sequence[Trial]]) -> Entries:
    losses = {key: _losses(trials) for key, trials in measured.items()}

    def winner(key: Key) -> triton.Config:
        nearby = [
            (_DECAY ** -distance(key, other), own)
            for other, own in losses.items()
            if other.family == key.family
        ]

        def mean_loss(config: triton.Config) -> float:
            known = [(weight, own[config]) for weight, own in nearby if config in own]
            return sum(w * loss for w, loss in known) / sum(w for w, _ in known)

        return min(losses[key], key=mean_loss)

    return {key: winner(key) for key in measured if losses[key]}


def _losses(trials: Sequence[Trial]) -> dict[triton.Config, float]:
    """The logarithm of each accepted candidate's time over the best."""
    times = {trial.config: trial.microseconds for trial in trials if trial.microseconds}
    best = min(times.values(), default=1)
    return {config: math.log(time / best) for config, time in times.items()}
