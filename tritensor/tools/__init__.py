"""Tuning, the demo and the command line."""
