"""The derivatives of reductions and contractions, made of those same operations."""
