"""Turns a call into equations of one or two operands, in a good order."""
