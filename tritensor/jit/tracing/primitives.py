"""Triton's text for each operator that torch decomposes elementwise work into.

Operands have one dtype by then. A value is an int1 if it is a bool, and else has 32 or 64 bits.
"""

from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tritensor.compat import triton_internals
from tritensor.core.device import INTERPRETED
from tritensor.jit.arithmetic import divide, maximum, minimum, square_root
from tritensor.jit.elements import convert, negate
from tritensor.jit.static import static

_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
}
_TRITONS = "abs cos erf exp exp2 log log2 sin where"
_LIBDEVICES_OWN = (
    "acos acosh asin asinh atan atan2 atanh ceil cosh erfc expm1 floor fmod hypot lgamma log10 "
    "log1p pow sinh tan tanh trunc"
)
_LIBDEVICES = {"round": "rint", "erf_inv": "erfinv"} | {n: n for n in _LIBDEVICES_OWN.split()}

_OF_NUMBERS = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    **{name: f"tl.{name}({{all}})" for name in _TRITONS.split()},
    **{name: f"{name}(*of_one_shape(({{all}})))" for name in ("maximum", "minimum")},
    "bitwise_not": "~{0}",
    "sign": "({0} > 0).to({0}.dtype) - ({0} < 0).to({0}.dtype)",
}
_OF_FLOATS = {
    **_OF_NUMBERS,
    **{name: f"library.{function}({{all}})" for name, function in _LIBDEVICES.items()},
    "div": "divide({all})",
    "fmax": "tl.where(({0} > {1}) | ({1} != {1}), {all})",
    "fmin": "tl.where(({0} < {1}) | ({1} != {1}), {all})",
    "isfinite": "tl.abs({0}) < float('inf')",
    "neg": "negate({0})",
    "reciprocal": "1 / {0}",  # Within two roundings, and a third as long as `divide`.
    "remainder": "floored(library.fmod({all}), {1})",
    "rsqrt": "divide(tl.full((), 1, {0}.dtype), square_root({0}))",
    "signbit": "{0}.to(tl.int32 if {0}.dtype == tl.float32 else tl.int64, bitcast=True) < 0",
    "sqrt": "square_root({0})",
}
_OF_INTEGERS = {
    **_OF_NUMBERS,
    "div": "{0} // {1}",  # It truncates, in both.
    "fmod": "{0} % {1}",
    "neg": "-{0}",
    "remainder": "floored({0} % {1}, {1})",
    "signbit": "{0} < 0",
}
_OF_BOOLS = {
    **{name: _OF_NUMBERS[name] for name in _OF_NUMBERS if name.startswith("bitwise")},
    **{name: _OF_NUMBERS[name] for name in ("eq", "ne", "where")},
    **dict.fromkeys(("add", "maximum"), "{0} | {1}"),
    **dict.fromkeys(("mul", "minimum"), "{0} & {1}"),
}


def template(name: str, dtype: torch.dtype) -> str | None:
    """With `{all}` for the operands, or their numbers."""
    if dtype.is_floating_point:
        return _OF_FLOATS.get(name)
    return (_OF_BOOLS if dtype == torch.bool else _OF_INTEGERS).get(name)


@triton.jit
def floored(remainder: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """With the divisor's sign, from one that has the dividend's."""
    is_across = (remainder != 0) & ((remainder < 0) != (divisor < 0))
    return tl.where(is_across, remainder + divisor, remainder)


@triton.jit
def of_one_shape(tiles: tl.tuple) -> tl.tuple:
    whole = tiles[0]
    for i in tl.static_range(1, len(tiles)):
        whole = tl.broadcast(whole, tiles[i])[0]
    return [tl.broadcast(tile, whole)[0] for tile in tiles]


def _interpreted_library() -> SimpleNamespace:
    """Triton's interpreter lacks libdevice."""
    functions = {
        name: getattr(torch, name.replace("rint", "round")) for name in _LIBDEVICES.values()
    }
    return SimpleNamespace(**{k: triton_internals.interpreted(v) for k, v in functions.items()})


_HELPERS = convert, static, negate, divide, maximum, minimum, square_root, floored, of_one_shape
SCOPE = {
    "tl": tl,
    "library": _interpreted_library() if INTERPRETED else libdevice,
    **{function.__name__: function for function in _HELPERS},
}
"""What the text may name."""
