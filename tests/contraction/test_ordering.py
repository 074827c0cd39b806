"""The order in which an einsum of several operands is contracted, and its labels."""

import math
from random import Random

import opt_einsum
import pytest
import torch
from support import assert_einsum, gradients, meta, random

import tritensor as tt
from tritensor.engine.explaining import problems_of
from tritensor.ops.contract.call import ContractionCall
from tritensor.ops.contract.equations import pairings

CHAIN = "ij,jk,kl,lm->im"
SIZES = dict(zip("ijklm", (3, 4, 5, 6, 7), strict=True))


def result_sizes(equation, shapes, **options):
    problems = problems_of(tt.einsum, equation, *(meta(*shape) for shape in shapes), **options)
    return [math.prod(problem.results[0].shape) for problem in problems]


def shapes_of(equation, sizes):
    return [[sizes[letter] for letter in term] for term in equation.split("->")[0].split(",")]


STAR = "defghijklmnopqrs"


@pytest.mark.parametrize(
    ("equation", "sizes", "enough"),
    [
        ("ij,jk,kl,jk->il", dict.fromkeys("ijkl", 500), 500**2),
        ("ij,jk,kl,jk,lm,ij,kl,mn,lm->in", dict.fromkeys("ijklmn", 500), 500**2),
        ("bgk,bkd,bk->bgd", {"b": 64, "g": 8, "k": 4096, "d": 128}, 64 * 8 * 4096),
        (
            ",".join(f"abc{letter}" for letter in STAR) + f",{STAR}z->abcz",
            {"a": 8, "b": 25, "c": 25} | dict.fromkeys(STAR + "z", 2),
            5000 * 2**9,
        ),
    ],
    ids=["repeated", "long and repeated", "weighted", "star"],
)
def test_intermediates_are_no_larger_than_they_need_be(equation, sizes, enough):
    assert max(result_sizes(equation, shapes_of(equation, sizes))) <= enough


class FromTheRight(opt_einsum.paths.PathOptimizer):
    def __call__(self, inputs, output, size_dict, memory_limit=None):
        return [(last - 1, last) for last in range(len(inputs) - 1, 0, -1)]


@pytest.mark.parametrize(
    ("optimize", "expected"),
    [
        ([(1, 2), (0, 2), (0, 1)], [24, 18, 21]),
        (["einsum_path", (0, 1), (0, 1), (0, 1)], [15, 35, 21]),
        ([[1, 2, 3], [0, 1]], [24, 28, 21]),
        (FromTheRight(), [35, 28, 21]),
        ("optimal", [15, 18, 21]),
        (False, [15, 18, 21]),
    ],
    ids=["path", "numpy's path", "three at once", "optimiser", "name", "off"],
)
def test_optimize_sets_the_order(optimize, expected):
    shapes = shapes_of(CHAIN, SIZES)
    assert result_sizes(CHAIN, shapes, optimize=optimize) == expected
    operands = [random(*shape) for shape in shapes]

    def function(*operands):
        return tt.einsum(CHAIN, *operands, optimize=optimize)

    assert_einsum(function(*operands), CHAIN, *operands)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.compiler.reset()
    torch.testing.assert_close(gradients(compiled, *operands), gradients(function, *operands))


def test_a_path_counts_the_calls_own_operands():
    equation, path = "ijx,jk,k,kl->il", [(2,), (0, 1), (0, 1), (0, 1)]
    operands = [random(*shape) for shape in shapes_of(equation, SIZES | {"x": 2})]
    assert_einsum(tt.einsum(equation, *operands, optimize=path), equation, *operands)


def test_an_optimiser_of_cotengra():
    cotengra = pytest.importorskip("cotengra")
    operands = [random(*shape) for shape in shapes_of(CHAIN, SIZES)]
    optimiser = cotengra.HyperOptimizer("greedy", max_repeats=2, parallel=False, optlib="random")
    assert_einsum(tt.einsum(CHAIN, *operands, optimize=optimiser), CHAIN, *operands)


def test_any_letter_is_a_label():
    a, b = random(3, 4), random(4, 5)
    assert torch.equal(tt.einsum("\u03bc\u03bd,\u03bd\u0436->\u03bc\u0436", a, b), tt.matmul(a, b))
    assert tt.einsum("\u03bc\u03bd,\u03bdz", a, b).shape == (5, 3)


def test_a_ladder_of_64_operands_has_more_labels_than_letters():
    rungs = [[3 * i, 3 * i + 2, 3 * i + 3] for i in range(32)]
    rungs += [[3 * i + 1, 3 * i + 2, 3 * i + 4] for i in range(32)]
    Random(0).shuffle(rungs)
    operands = [random(2, 2, 2, dtype=torch.float64) for _ in rungs]
    pairs = [item for pair in zip(operands, rungs, strict=True) for item in pair]
    text = ",".join("".join(map(opt_einsum.get_symbol, labels)) for labels in rungs)
    text += "->" + "".join(map(opt_einsum.get_symbol, (0, 1, 96, 97)))
    expected = opt_einsum.contract(text, *operands)
    for result in (tt.einsum(*pairs), tt.einsum(text, *operands)):
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("invariant", [False, True])
def test_the_steps_of_random_networks_give_the_whole(invariant):
    """Every step would compile kernels of its own, so torch runs them."""

    def run(operation, inputs, out):
        subscripts = [[label - ord("a") for label in labels] for labels in operation.terms]
        pairs = [item for pair in zip(inputs, subscripts, strict=True) for item in pair]
        output = [label - ord("a") for label in operation.equation.output]
        present = [label for label in output if any(label in labels for labels in subscripts)]
        index = tuple(slice(None) if label in present else None for label in output)
        return [torch.einsum(*pairs, present)[index]]

    for seed in range(300):
        rng = Random(seed)
        sizes = {label: rng.choice([1, 2, 3, 5]) for label in "abcdef"}
        terms = ["".join(rng.sample("abcdef", rng.randint(0, 3))) for _ in range(rng.randint(3, 9))]
        used = sorted(set("".join(terms)))
        equation = ",".join(terms) + "->" + "".join(rng.sample(used, rng.randint(0, len(used))))
        operands = [
            torch.randint(-3, 4, [rng.choice([sizes[k]] * 4 + [1]) for k in term]).double()
            for term in terms
        ]
        optimize = rng.choice([None, None, False, "greedy"])
        call = ContractionCall(pairings.of_einsum, equation, None, False, optimize=optimize)
        shapes, dtypes = zip(*((operand.shape, operand.dtype) for operand in operands), strict=True)
        (result,) = call.graph(shapes, dtypes, invariant).run(run, [*operands])
        with torch.backends.opt_einsum.flags(enabled=False):
            assert torch.equal(result, torch.einsum(equation, *operands)), equation
