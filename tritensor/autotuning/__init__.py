"""Launch configurations: where they come from, and how they are measured."""
