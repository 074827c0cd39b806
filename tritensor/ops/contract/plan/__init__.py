"""Stage 3, the plan: a pure function of the problem, a configuration and the device."""
