"""A folder for each kind of operation."""
