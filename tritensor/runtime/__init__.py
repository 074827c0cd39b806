"""Compiles and launches programs."""
