"""Any text gives what `torch.einsum` gives, or a clear error where torch has one."""

import string
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import meta

import tritensor as tt
from tritensor.ops.contract.equations import pairings
from tritensor.ops.contract.equations.ordering import MAX_OPERANDS

PIECES = [*"aabbccZ ", "..."]
DAMAGE = [*",.->1\t\0 a", "->", "..", "...", ". ..", "- >"]


@st.composite
def calls(draw):
    """Nearly right ones, since random text would all be refused."""
    terms = draw(st.lists(st.lists(st.sampled_from(PIECES), max_size=4), min_size=1, max_size=3))
    text = ",".join(map("".join, terms))
    if draw(st.booleans()):
        text += "->" + "".join(draw(st.lists(st.sampled_from(PIECES), max_size=3)))
    for piece in draw(st.lists(st.sampled_from(DAMAGE), max_size=1)):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + piece + text[place + draw(st.integers(0, 1)) :]
    size = st.sampled_from([2] * 6 + [1, 1, 3, 0])
    ranks = [sum(draw(st.integers(0, 2)) if p == "..." else p != " " for p in t) for t in terms]
    return text, [[draw(size) for _ in range(rank)] for rank in ranks]


@settings(max_examples=100 * settings().max_examples)
@given(calls())
def test_the_parser_agrees_with_torchs(call):
    text, shapes = call
    operands = [torch.randint(9, shape).double() for shape in shapes]
    try:
        with torch.backends.opt_einsum.flags(enabled=False):  # It has errors of its own.
            expected = torch.einsum(text, *operands)
    except RuntimeError:
        with pytest.raises(RuntimeError) as refusal:
            tt.einsum(text, *(meta(*shape) for shape in shapes))
        assert repr(text) in str(refusal.value)
    else:
        assert tt.einsum(text, *(meta(*shape) for shape in shapes)).shape == expected.shape
        # Every equation would compile kernels of its own, so torch runs the parsed one.
        inputs, output = pairings.of_einsum(text, shapes)
        pairs = [
            [sorted(set().union(*inputs)).index(k) for k in labels] for labels in (*inputs, output)
        ]
        arguments = [item for pair in zip(operands, pairs, strict=False) for item in pair]
        assert torch.equal(torch.einsum(*arguments, pairs[-1]), expected)


@pytest.mark.parametrize("count", [4, 8, 14, MAX_OPERANDS])
def test_a_tangle_of_many_operands_is_planned(count):
    rng = Random(count)
    terms = ["".join(rng.sample(string.ascii_letters[: count // 2 + 3], 3)) for _ in range(count)]
    assert tt.einsum(",".join(terms) + "->", *[meta(2, 2, 2)] * count).shape == ()
