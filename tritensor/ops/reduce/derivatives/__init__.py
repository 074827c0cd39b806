"""Differentiates a reduction, from the formulas that stand beside its reducers."""
