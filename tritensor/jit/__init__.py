"""`@triton.jit` building blocks that the reduction and contraction kernels share."""
