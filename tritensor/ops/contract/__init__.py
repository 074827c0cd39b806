"""Contractions, as steps of one or two operands."""
