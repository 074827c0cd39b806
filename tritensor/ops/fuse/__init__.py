"""A product and a reduction of it in one kernel, so that the product is never stored."""
