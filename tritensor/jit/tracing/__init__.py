"""Elementwise functions that are written in plain torch, and run inside kernels."""
