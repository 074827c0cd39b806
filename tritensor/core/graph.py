"""A call, or its derivative, as data: steps on numbered values."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from torch import Tensor

from tritensor.core.problem import Launchable

Out = Sequence[Tensor] | None

Apply = Callable[[Any, Sequence[Tensor], Out], Sequence[Tensor]]
"""Gives an operation's results on its inputs, in `out` if there is one."""


Action = Launchable | Callable[..., Tensor]
"""An operation, or a function that calls torch."""


class Step(NamedTuple):
    action: Action
    inputs: tuple[int, ...]
    results: range


class Graph:
    """Values are numbered from the inputs, through the results of the steps."""

    def __init__(self, input_count: int) -> None:
        self.input_count = self.value_count = input_count
        self.steps: list[Step] = []
        self.outputs: Sequence[int | None] | None = None
        """By default, all the results of the last step."""

    @classmethod
    def of(cls, action: Action, input_count: int) -> Self:
        """One step on all inputs."""
        graph = cls(input_count)
        graph.apply(action, range(input_count))
        return graph

    def apply(self, action: Action, inputs: Sequence[int], result_count: int = 1) -> range:
        results = range(self.value_count, self.value_count + result_count)
        self.steps.append(Step(action, tuple(inputs), results))
        self.value_count = results.stop
        return results

    def call(self, function: Callable[..., Tensor], *inputs: int) -> int:
        return self.apply(function, inputs)[0]

    def returning(self, outputs: Sequence[int | None]) -> Self:
        self.outputs = outputs
        return self

    @property
    def only_operation(self) -> Any:
        """The graph's one step, if that is an operation on its inputs in their order."""
        if len(self.steps) != 1 or callable(self.steps[0].action):
            return None
        action, inputs, _ = self.steps[0]
        return action if inputs == tuple(range(self.input_count)) else None

    def bind(
        self, runner_of: Callable[[Any], Callable[..., Sequence[Tensor]]]
    ) -> Callable[..., Any]:
        """A function of the list of inputs, which it empties as it goes, and of `out`.

        `runner_of(operation)` gives a function of that operation's inputs and `out`.
        """
        stages = [
            (action, None, _picker(inputs), freed)
            if callable(action)
            else (None, runner_of(action), _picker(inputs), freed)
            for (action, inputs, _), freed in zip(self.steps, self._last_uses(), strict=True)
        ]
        last = self.steps[-1].results.start if self.steps else 0
        outputs = self.outputs and _picker([-1 if i is None else i for i in self.outputs])

        def run(values: list[Any], out: Out = None) -> Sequence[Any]:
            for function, runner, inputs, freed in stages:
                if function:
                    values.append(function(*inputs(values)))
                elif runner:
                    values += runner(inputs(values), out if len(values) == last else None)
                for i in freed:
                    values[i] = None
            return outputs([*values, None]) if outputs else values[last:]

        return run

    def run(self, apply: Apply, values: list[Any], out: Out = None) -> Sequence[Any]:
        return self.bind(lambda operation: partial(apply, operation))(values, out)

    def _last_uses(self) -> list[list[int]]:
        """For each step, the values that can be freed after it."""
        last = {value: i for i, step in enumerate(self.steps) for value in step.inputs}
        uses: list[list[int]] = [[] for _ in self.steps]
        for value in last.keys() - set(self.outputs or ()):
            uses[last[value]].append(value)
        return uses


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """For one position, `itemgetter` alone would not give a sequence."""
    first, *others = positions
    return operator.itemgetter(*positions if others else [slice(first, first + 1 or None)])
