"""Reductions over any axes: public functions, planning and kernels."""
