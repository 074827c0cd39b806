"""Orders an einsum as steps of one or two operands."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tritensor.core.labelling import Labels
from tritensor.ops.contract.equations import paths
from tritensor.ops.contract.equations.equation import Equation
from tritensor.ops.contract.equations.paths import Path, Sizes
from tritensor.ops.contract.plan import costs

MAX_OPERANDS = 64
_NOMINAL_SIZE = 64


class Stage(NamedTuple):
    """Operands are numbered from the call's own, through the results of the steps so far."""

    operands: tuple[int, ...]
    equation: Equation
    factor: int | None = None
    """An operand that scales the result in the epilogue, which saves a pass over it."""
    factor_labels: Labels = ()


def order(
    equation: Equation,
    shapes: Sequence[Sequence[int]],
    dtype: torch.dtype,
    has_epilogue: bool,
    is_invariant: bool,
    optimize: Any,
) -> tuple[Stage, ...]:
    """`dtype` is that of the intermediates."""
    count = len(shapes)
    if count > MAX_OPERANDS:
        raise RuntimeError(f"einsum takes at most {MAX_OPERANDS} operands, got {count}")
    if is_invariant:  # The order may then depend on the equation alone.
        shapes = [[_NOMINAL_SIZE] * len(shape) for shape in shapes]
    # A label of size 1 broadcasts, so it does not tie its operand to the others.
    sized = [
        {label: size for label, size in zip(labels, shape, strict=True) if size != 1}
        for labels, shape in zip(equation.inputs, shapes, strict=True)
    ]
    sizes = {label: size for operand in sized for label, size in operand.items()}
    output = {label: sizes[label] for label in equation.output if label in sizes}
    is_free = optimize is None or optimize is True
    requested = None if is_free else paths.requested(optimize, sized, output)
    if count == 1 or (count == 2 and sized[0].keys() ^ sized[1].keys() <= output.keys()):
        return (Stage(tuple(range(count)), equation),)

    start = functools.partial(_Order, equation, sized, has_epilogue, is_free)
    if requested is not None:
        return _lay_out_for_consumers(start().follow(requested), count)
    step_time = functools.partial(costs.step_time, dtype=dtype)

    def time(steps: list[Stage]) -> float:
        def of(labels: Labels) -> Sizes:
            return {label: sizes[label] for label in labels if label in sizes}

        return sum(
            step_time([*map(of, step.equation.inputs)], of(step.equation.output)) for step in steps
        )

    found = dict.fromkeys(paths.candidates(start().operands, output, step_time))
    orders = [start().follow(path) for path in found]
    return _lay_out_for_consumers(min(orders, key=time) if orders[1:] else orders[0], count)


class _Order:
    """Builds up steps. It starts by summing each label that only one operand has."""

    def __init__(
        self, equation: Equation, sized: list[Sizes], has_epilogue: bool, is_free: bool
    ) -> None:
        self._output, self._has_epilogue = equation.output, has_epilogue
        self._labels, self._sized = list(equation.inputs), list(sized)
        self._pending = list(range(len(sized)))
        self._steps: list[Stage] = []
        for i, operand in enumerate(sized):
            if not operand.keys() <= self._still_needed([i]):
                self._pending[i] = self._add_step((i,))
        self._factor = self._final_factor() if is_free and not has_epilogue else None
        if self._factor is not None:
            self._pending.remove(self._factor)

    @property
    def operands(self) -> list[Sizes]:
        """Those that a path has to contract."""
        return [self._sized[i] for i in self._pending]

    def follow(self, path: Path) -> list[Stage]:
        for positions in path:
            result, *others = (self._pending[position] for position in sorted(positions))
            self._pending.append(self._pending.pop(min(positions)))
            for other in others:
                pair = min(result, other), max(result, other)
                result = self._add_step(pair)
                self._pending = [i for i in self._pending if i not in pair] + [result]
        *steps, last = self._steps
        last = last._replace(equation=Equation(last.equation.inputs, self._output))
        if self._factor is not None:
            last = last._replace(factor=self._factor, factor_labels=self._labels[self._factor])
        return _fuse_factors([*steps, last], self._sized, self._has_epilogue)

    def _final_factor(self) -> int | None:
        """An operand that merely scales the result of contracting at least two others."""
        for i in self._pending if len(self._pending) > 2 else ():
            if self._sized[i].keys() <= self._labels_beyond([i]).intersection(self._output):
                return i
        return None

    def _labels_beyond(self, operands: Sequence[int]) -> set[int]:
        return {label for i in self._pending if i not in operands for label in self._sized[i]}

    def _still_needed(self, operands: Sequence[int]) -> set[int]:
        return self._labels_beyond(operands).union(self._output)

    def _add_step(self, operands: tuple[int, ...]) -> int:
        """Returns the number of its result."""
        needed = self._still_needed(operands)
        result = {k: size for i in operands for k, size in self._sized[i].items() if k in needed}
        equation = Equation(tuple(self._labels[i] for i in operands), tuple(result))
        self._steps.append(Stage(operands, equation))
        self._labels.append(tuple(result))
        self._sized.append(result)
        return len(self._sized) - 1


def _fuse_factors(steps: list[Stage], sized: list[Sizes], has_epilogue: bool) -> list[Stage]:
    """Fold a step that only scales the previous result into that step's epilogue."""
    count = len(sized) - len(steps)
    for i in range(len(steps) - 2 if has_epilogue else len(steps) - 1, 0, -1):
        step, before, previous = steps[i], steps[i - 1], count + i - 1
        if len(step.operands) < 2 or step.operands[1] != previous or step.factor is not None:
            continue
        if sized[step.operands[0]].keys() <= sized[previous].keys() == sized[previous + 1].keys():
            equation = Equation(before.equation.inputs, step.equation.output)
            steps[i - 1] = Stage(
                before.operands, equation, step.operands[0], step.equation.inputs[0]
            )
            steps[i:] = [_renumber(later, previous) for later in steps[i + 1 :]]
    return steps


def _renumber(step: Stage, last_unchanged: int) -> Stage:
    def number(operand: int) -> int:
        return operand - (operand > last_unchanged)

    factor = None if step.factor is None else number(step.factor)
    return step._replace(operands=tuple(map(number, step.operands)), factor=factor)


def _lay_out_for_consumers(steps: list[Stage], count: int) -> tuple[Stage, ...]:
    """Order each intermediate's axes as batch, free, summed for the step that reads it."""
    for i, step in enumerate(steps):
        inputs = list(step.equation.inputs)
        for side, operand in enumerate(step.operands):
            if operand >= count:
                kept, partner = step.equation.output, step.equation.inputs[side - 1]
                inputs[side] = tuple(
                    sorted(inputs[side], key=lambda k: (k not in kept, k not in partner))
                )
                producer = steps[operand - count]
                equation = Equation(producer.equation.inputs, inputs[side])
                steps[operand - count] = producer._replace(equation=equation)
        steps[i] = step._replace(equation=Equation(tuple(inputs), step.equation.output))
    return tuple(steps)
