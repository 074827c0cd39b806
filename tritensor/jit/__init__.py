"""`@triton.jit` building blocks that all kernels share."""
