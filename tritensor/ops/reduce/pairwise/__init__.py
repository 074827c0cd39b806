"""Reductions whose inputs broadcast against each other, tiled as a matrix product is."""
