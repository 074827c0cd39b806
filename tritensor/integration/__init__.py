"""Fits the operations into torch: autograd, compilation, autocast, modes and DTensor."""
