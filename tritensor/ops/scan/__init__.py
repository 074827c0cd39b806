"""Scans: a reducer's result for each prefix along an axis."""
