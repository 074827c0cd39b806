"""A reduction's way back: a function of each value, and of what is known of its slice."""
