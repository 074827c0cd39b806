"""Contractions of tensors: public functions, planning and kernels."""
