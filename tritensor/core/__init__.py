"""Plain data, and the interfaces that every kind of operation implements."""
