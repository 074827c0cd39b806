"""Parses einsum equations. A label is an int, and an ellipsis becomes one label for each axis."""

import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tritensor.operation import Labels

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_ELLIPSIS = "."


class Equation(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels

    @property
    def contracts(self) -> bool:
        """Whether products of different operands are summed."""
        summed = [k for labels in self.inputs for k in set(labels) if k not in self.output]
        return len(summed) > len(set(summed))

    @property
    def has_matrices(self) -> bool:
        """Whether each of two operands has an axis of the result to itself."""
        a, b = (set(labels).intersection(self.output) for labels in self.inputs)
        return bool(a - b and b - a)


def parse(text: str, ranks: Sequence[int]) -> Equation:
    """Letters are labelled from 0 up; the axes of an ellipsis from -1, the last, down."""
    left, arrow, right = text.partition("->")
    terms = [_symbols(term, text) for term in left.split(",")]
    if len(terms) != len(ranks):
        raise RuntimeError(f"{text!r} has {len(terms)} operands, but {len(ranks)} were given")

    spans = []
    for position, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        spans.append(rank - len(term.replace(_ELLIPSIS, "")))
        if spans[-1] < 0 or (spans[-1] and _ELLIPSIS not in term):
            raise RuntimeError(
                f"operand {position} of {text!r} has {rank} axes, but {rank - spans[-1]} subscripts"
            )

    uses = Counter("".join(terms).replace(_ELLIPSIS, ""))
    implicit = _ELLIPSIS + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    output = _symbols(right, text) if arrow else implicit
    for letter in output.replace(_ELLIPSIS, ""):
        if not uses[letter]:
            raise RuntimeError(f"output subscript {letter!r} of {text!r} is in no operand")
        if output.count(letter) > 1:
            raise RuntimeError(f"output subscript {letter!r} of {text!r} appears more than once")
    return Equation(tuple(map(_labels, terms, spans)), _labels(output, max(spans)))


def from_sublists(inputs: Sequence[Sequence[Any]], output: Sequence[Any] | None) -> str:
    """The text of an equation that was given as lists of ints and `...`."""

    def term(sublist: Sequence[Any]) -> str:
        for item in sublist:
            if item is not Ellipsis and not (isinstance(item, int) and 0 <= item < len(_LETTERS)):
                raise ValueError(f"a subscript must be ... or an int from 0 to 51, got {item!r}")
        return "".join("..." if item is Ellipsis else _LETTERS[item] for item in sublist)

    return ",".join(map(term, inputs)) + ("" if output is None else "->" + term(output))


def label_sizes(equation: Equation, shapes: Sequence[Sequence[int]], text: str) -> dict[int, int]:
    """The size of each label. Size 1 broadcasts between operands, but not within one."""
    sizes: dict[int, int] = {}
    for labels, shape in zip(equation.inputs, shapes, strict=True):
        own = dict(zip(labels, shape, strict=True))
        for label, size in zip(labels, shape, strict=True):
            known = own[label] if own[label] != size else sizes.get(label, size)
            if own[label] != size or (known != size and 1 not in (known, size)):
                name = repr(_LETTERS[label]) if label >= 0 else f"{label} of the ellipsis"
                raise RuntimeError(
                    f"axis {name} in {text!r} has sizes {known} and {size}: the operands' shapes "
                    f"are {', '.join(str(tuple(shape)) for shape in shapes)}"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _symbols(term: str, text: str) -> str:
    symbols = term.replace("...", "\0", 1).replace(" ", "")
    for symbol in symbols:
        if symbol not in _LETTERS and (symbol != "\0" or "\0" in term):
            raise RuntimeError(
                f"{symbol!r} in {text!r} is not a subscript: each term takes the letters a-z and "
                "A-Z, and one '...'"
            )
    return symbols.replace("\0", _ELLIPSIS)


def _labels(symbols: str, span: int) -> Labels:
    return tuple(
        label
        for symbol in symbols
        for label in (range(-span, 0) if symbol == _ELLIPSIS else [_LETTERS.index(symbol)])
    )
