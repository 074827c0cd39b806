"""`accelerate`, which stands in for kernels of torch in its dispatcher."""
