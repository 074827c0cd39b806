"""Parses einsum equations. A label is an int, and an ellipsis becomes one label for each axis."""

import functools
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tritensor.core.labelling import Labels

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_ELLIPSIS = "."
_IDEOGRAPHS = range(0x4E00, 0xA000)  # They spell the sublists' labels from 52 on.
_SUBLIST_LABELS = len(_LETTERS) + len(_IDEOGRAPHS)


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


@functools.lru_cache(1024)
def parse(text: str, ranks: tuple[int, ...]) -> Equation:
    """A letter's label is its code point.  Those of an ellipsis count down from -1, the last."""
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
    implicit = _ELLIPSIS + "".join(letter for letter in sorted(uses) if uses[letter] == 1)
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
            if item is not Ellipsis and not (isinstance(item, int) and 0 <= item < _SUBLIST_LABELS):
                raise ValueError(
                    f"a subscript must be ... or an int from 0 to {_SUBLIST_LABELS - 1}, "
                    f"got {item!r}"
                )
        return "".join(["..." if item is Ellipsis else _letter(item) for item in sublist])

    return ",".join(map(term, inputs)) + ("" if output is None else "->" + term(output))


def label_sizes(
    equation: Equation, shapes: Sequence[Sequence[int]], text: str = ""
) -> dict[int, int]:
    """The size of each label. Size 1 broadcasts between operands, but not within one."""
    sizes: dict[int, int] = {}
    for labels, shape in zip(equation.inputs, shapes, strict=True):
        last = dict(zip(labels, shape, strict=True))
        for label, size in zip(labels, shape, strict=True):
            known = last[label] if last[label] != size else sizes.get(label, size)
            if last[label] != size or (known != size and 1 not in (known, size)):
                name = repr(chr(label)) if label >= 0 else f"{label} of the ellipsis"
                axis = f"axis {name} in {text!r}" if text else "an axis of a contraction"
                raise RuntimeError(
                    f"{axis} has sizes {known} and {size}: the operands' shapes "
                    f"are {', '.join(str(tuple(shape)) for shape in shapes)}"
                )
            sizes[label] = known if size == 1 else size
    return sizes


def _letter(number: int) -> str:
    return _LETTERS[number] if number < len(_LETTERS) else chr(_IDEOGRAPHS[number - len(_LETTERS)])


def _symbols(term: str, text: str) -> str:
    symbols = term.replace("...", "\0", 1).replace(" ", "")
    for symbol in symbols:
        # Beyond ASCII, opt_einsum hands out every character in turn, letter or not.
        if symbol.isascii() and symbol not in _LETTERS and (symbol != "\0" or "\0" in term):
            raise RuntimeError(
                f"{symbol!r} in {text!r} is not a subscript: each term takes letters, and one '...'"
            )
    return symbols.replace("\0", _ELLIPSIS)


def _labels(symbols: str, span: int) -> Labels:
    return tuple(
        label
        for symbol in symbols
        for label in (range(-span, 0) if symbol == _ELLIPSIS else [ord(symbol)])
    )
