"""Stage 4, the launch: a plan as kernels and their arguments."""
