"""The public reductions. Each takes the arguments of torch's function of the same name."""
