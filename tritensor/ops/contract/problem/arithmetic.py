"""The ways in which tensor cores multiply each dtype."""

import functools
from dataclasses import replace

import torch
import triton.language as tl

from tritensor.core import dtypes
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.static import Static
from tritensor.ops.reduce.problem.computation import Computation

# Below this many products, a second launch costs more than tensor cores save in float32.
_SMALL_PRODUCTS = 2**24


class Arithmetic(Static):
    name: str
    term_dtype: torch.dtype
    """What the tensor cores multiply."""
    terms: int = 1
    """How many of those add up to one real number."""
    promotes: bool = False
    """Whether each block's product is added outside the tensor core, whose own adds truncate."""
    is_complex: bool = False

    @functools.cached_property
    def planes(self) -> int:
        """Tiles of terms for one tile of an operand."""
        return self.terms * (1 + self.is_complex)

    @functools.cached_property
    def products(self) -> int:
        return self.terms * (self.terms + 1) // 2 * (4 if self.is_complex else 1)

    @property
    def term_element(self) -> Element:
        return Element(self.term_dtype)

    @property
    def accumulator(self) -> tl.dtype:
        return dtypes.STORAGE[dtypes.working(self.term_dtype)]

    @property
    def precision(self) -> str:
        return "tf32" if self.name == "tf32" else "ieee"

    @property
    def needs_depth_major(self) -> bool:
        """Hopper's tensor cores transpose 16-bit operands only, and scales go by lines."""
        return self.name in ("tf32", "int8", "float16x3")

    def takes(self, element: Element) -> bool:
        """Whether such elements are terms as they are stored."""
        return element == self.term_element and not self.is_complex and self.name != "tf32"

    def like(self, other: "Arithmetic") -> "Arithmetic":
        """This arithmetic for real or complex numbers, as `other` is."""
        return self.complex() if other.is_complex else self

    def complex(self) -> "Arithmetic":
        return replace(self, is_complex=True, promotes=self.name != "float64")


FLOAT64 = Arithmetic("float64", torch.float64)
INT8 = Arithmetic("int8", torch.int8)
TF32 = Arithmetic("tf32", torch.float32)

# Three ways to float32's accuracy; docs/accuracy.md has the argument for each.
IEEE = Arithmetic("ieee", torch.float32, promotes=True)
BFLOAT16_SPLIT = Arithmetic("bfloat16x6", torch.bfloat16, terms=3, promotes=True)
FLOAT16_SPLIT = Arithmetic("float16x3", torch.float16, terms=2, promotes=True)
MAGNITUDES = Arithmetic("magnitudes", torch.bfloat16)
"""Sums |a||b|, roughly."""


def choose_arithmetic(
    inputs: tuple[TensorSpec, ...], computation: Computation, allows_tf32: bool, products: int
) -> Arithmetic | None:
    """How the contraction kernel would multiply these operands, or None if it cannot."""
    if len(inputs) != 2 or products == 0:
        return None
    accumulator, result = computation.casts[0], computation.result_dtypes[0]
    assert accumulator is not None
    kinds = {spec.dtype for spec in inputs}
    if dtypes.is_integral(accumulator):
        # Modulo 256, a uint8 is the int8 with the same bits.
        wraps = result in (torch.uint8, torch.int8) and computation.epilogue is None
        return INT8 if kinds <= {torch.int8, torch.bool, torch.uint8 if wraps else None} else None

    if accumulator.to_real() == torch.float64:
        real = FLOAT64
    elif kinds == {torch.bfloat16}:
        real = Arithmetic("half", torch.bfloat16, promotes=result.itemsize > 2)
    elif kinds <= {torch.float16, *dtypes.FLOAT8}:
        real = Arithmetic("half", torch.float16, promotes=result.itemsize > 2)
    elif allows_tf32:
        real = TF32
    else:
        is_small = products <= _SMALL_PRODUCTS and not computation.is_invariant
        real = IEEE if is_small else BFLOAT16_SPLIT
    return real.complex() if accumulator.is_complex else real
