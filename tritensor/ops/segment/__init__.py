"""Reductions by segment or by group, and what is built on them."""
