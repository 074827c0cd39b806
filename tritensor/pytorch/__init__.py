"""Makes any operation work with autograd, compilers, autocast and DTensor."""
