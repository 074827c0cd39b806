"""Orders an einsum as steps of one or two operands."""

from collections.abc import Sequence
from typing import NamedTuple

import opt_einsum

from tritensor.contraction.call.equation import Equation
from tritensor.operation import Labels

MAX_OPERANDS = 64
_NOMINAL_SIZE = 16


class Stage(NamedTuple):
    """Operands are numbered from the call's own, through the results of the steps so far."""

    operands: tuple[int, ...]
    equation: Equation
    factor: int | None = None
    """An operand that scales the result in the epilogue, which saves a pass over it."""
    factor_labels: Labels = ()


def order(
    equation: Equation, shapes: Sequence[Sequence[int]], has_epilogue: bool, is_invariant: bool
) -> tuple[Stage, ...]:
    count = len(shapes)
    if count > MAX_OPERANDS:
        raise RuntimeError(f"einsum takes at most {MAX_OPERANDS} operands, got {count}")
    if count == 1:
        return (Stage((0,), equation),)

    labels = list(equation.inputs)
    if is_invariant:  # The order may then depend on the equation alone.
        shapes = [[_NOMINAL_SIZE] * len(shape) for shape in shapes]
    # A label of size 1 broadcasts, so it does not tie its operand to the others.
    sized = [
        {label: size for label, size in zip(own, shape, strict=True) if size != 1}
        for own, shape in zip(labels, shapes, strict=True)
    ]
    steps: list[Stage] = []
    pending = list(range(count))

    def still_needed(operands: Sequence[int]) -> set[int]:
        return set(equation.output).union(*(sized[i] for i in pending if i not in operands))

    def add_step(operands: tuple[int, ...]) -> None:
        needed = still_needed(operands)
        result = {k: size for i in operands for k, size in sized[i].items() if k in needed}
        pending[:] = [i for i in pending if i not in operands] + [len(labels)]
        steps.append(Stage(operands, Equation(tuple(labels[i] for i in operands), tuple(result))))
        labels.append(tuple(result))
        sized.append(result)

    for i in range(count):
        if not sized[i].keys() <= still_needed([i]):
            add_step((i,))
    last_factor = None if has_epilogue else _final_factor(pending, sized, equation.output)
    if last_factor is not None:
        pending.remove(last_factor)
    for positions in _path([sized[i] for i in pending], equation.output):
        operands = [pending[position] for position in sorted(positions)]
        add_step(tuple(operands[:2]))
        for operand in operands[2:]:
            add_step((pending[-1], operand))

    final = steps[-1]._replace(equation=Equation(steps[-1].equation.inputs, equation.output))
    if last_factor is not None:
        final = final._replace(factor=last_factor, factor_labels=labels[last_factor])
    return _lay_out_for_consumers(_fuse_factors([*steps[:-1], final], sized, has_epilogue), count)


def _final_factor(pending: list[int], sized: list[dict[int, int]], output: Labels) -> int | None:
    """An operand that merely scales the result of contracting at least two others."""
    for i in pending if len(pending) > 2 else ():
        elsewhere = set().union(*(sized[other] for other in pending if other != i))
        if sized[i].keys() <= elsewhere.intersection(output):
            return i
    return None


def _path(operands: list[dict[int, int]], output: Labels) -> Sequence[Sequence[int]]:
    if len(operands) == 2:
        return [(0, 1)]
    known = {
        label: opt_einsum.get_symbol(i) for i, label in enumerate(sorted(set().union(*operands)))
    }
    terms = ["".join(known[label] for label in own) for own in operands]
    text = ",".join(terms) + "->" + "".join(known[label] for label in output if label in known)
    shapes = [tuple(max(size, 1) for size in own.values()) for own in operands]
    return opt_einsum.contract_path(text, *shapes, shapes=True, optimize="auto")[0]


def _fuse_factors(
    steps: list[Stage], sized: list[dict[int, int]], has_epilogue: bool
) -> list[Stage]:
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
