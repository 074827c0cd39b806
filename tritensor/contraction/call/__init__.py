"""Stage 1, the call: checks the arguments of a contraction, and states it as operations."""
