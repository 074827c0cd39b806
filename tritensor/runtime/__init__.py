"""Devices, and the compiling and launching of kernels on them."""
