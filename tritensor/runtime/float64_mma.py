"""Gives float64 products the full rate of the tensor cores, where Triton does not.

Triton 3.8 multiplies float64 by `mma.m8n8k4`, which runs at half of Hopper's rate. `mma.m16n8k4` is
two of those that share their second operand, with the same value in each thread's registers. So
pairs can be joined in the PTX, whatever the layouts, and the sums stay in the same order.

Triton 3.6 swizzles a transposed operand in two phases, while half a warp reads four of its lines at
once, so that every read meets a bank conflict. Four phases have none.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

_FLOAT64_OPERAND = "xf64, #ttg.dot_op"
_TWO_PHASES = "swizzled_shared<{vec = 8, perPhase = 1, maxPhase = 2,"
_FOUR_PHASES = "swizzled_shared<{vec = 4, perPhase = 1, maxPhase = 4,"
_NARROW = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
_WIDE = _NARROW.replace("m8n8k4", "m16n8k4")
_OPERAND = re.compile(r"\{([^}]*)\}")
_REGISTER = re.compile(r"%\w+")
_ENDS_BLOCK = re.compile(r"\bbra\b|^\$L__BB\w+:")


class _Mma(NamedTuple):
    """d = a b + c."""

    line: int
    d: str
    a: str
    b: str
    c: str


def amendment(stages: Mapping[str, str], capability: int) -> tuple[str, str] | None:
    """The stage of a compiled kernel to replace, if any, and its new text."""
    if _FLOAT64_OPERAND not in stages.get("ttgir", ""):  # Triton can be told to keep no stages.
        return None
    if _TWO_PHASES in stages["ttgir"]:
        return "ttgir", stages["ttgir"].replace(_TWO_PHASES, _FOUR_PHASES)
    if capability == 90 and _NARROW in stages["ptx"]:
        return "ptx", join_pairs(stages["ptx"])
    return None


def join_pairs(ptx: str) -> str:
    """Each pair takes the place of its second half, unless the first is needed before then."""
    lines = ptx.split("\n")
    waiting: dict[str, _Mma] = {}  # By their second operand.
    for number, line in enumerate(lines):
        if _ENDS_BLOCK.search(line):
            waiting.clear()
        is_mma = line.lstrip().startswith(_NARROW)
        registers = _REGISTER.findall(line)
        # What a line writes comes first. A product only reads its a and b, which others share.
        touched = set(registers)
        written = set(registers[:2]) if is_mma else touched
        for b, earlier in list(waiting.items()):
            if touched & _registers(earlier.d) or written & _registers(*earlier[2:]):
                del waiting[b]
        if not is_mma:
            continue
        second = _Mma(number, *(operand.strip() for operand in _OPERAND.findall(line)))
        if (first := waiting.pop(second.b, None)) is None:
            waiting[second.b] = second
            continue
        d, a, c = (f"{{ {first[i]}, {second[i]} }}" for i in (1, 2, 4))
        lines[first.line], lines[number] = "", f"\t{_WIDE} {d}, {a}, {{ {second.b} }}, {c};"
    return "\n".join(lines)


def _registers(*operands: str) -> set[str]:
    return set(_REGISTER.findall(" ".join(operands)))
