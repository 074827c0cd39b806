"""Two narrow float64 products are joined only where that changes nothing."""

import pytest

from tritensor.runtime.float64_mma import join_pairs


def narrow(d, a, b):
    sums = f"{{ %rd{d}, %rd{d + 1} }}"
    operands = f"{sums}, {{ %rd{a} }}, {{ %rd{b} }}, {sums}"
    return f"\tmma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {operands};"


def test_products_with_the_same_second_operand_are_joined():
    lines = [narrow(10, 1, 3), narrow(12, 1, 4), narrow(14, 2, 3), narrow(16, 2, 4)]
    wide = "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
    assert [line.strip() for line in join_pairs("\n".join(lines)).splitlines() if line] == [
        f"{wide} {sums}, {{ %rd1, %rd2 }}, {{ {b} }}, {sums};"
        for sums, b in (
            ("{ %rd10, %rd11, %rd14, %rd15 }", "%rd3"),
            ("{ %rd12, %rd13, %rd16, %rd17 }", "%rd4"),
        )
    ]


@pytest.mark.parametrize(
    "between",
    [
        "\tadd.f64 %rd20, %rd10, %rd21;",
        "\tmov.b64 %rd1, %rd20;",
        "\tld.shared.b64 %rd3, [%r1];",
        narrow(10, 5, 6),
        "$L__BB0_2:",
        "\t@%p1 bra $L__BB0_2;",
    ],
)
def test_a_product_is_not_moved_past_what_depends_on_it(between):
    ptx = "\n".join([narrow(10, 1, 3), between, narrow(14, 2, 3)])
    assert join_pairs(ptx) == ptx
