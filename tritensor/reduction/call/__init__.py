"""Stage 1, the call: checks the arguments of a reduction, and states it as operations."""
