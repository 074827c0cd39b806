"""Stage 2, the problem: a reduction on given layouts, as plain data."""
