"""Stage 2, the problem: a contraction on given layouts, as plain data."""
