"""What is computed, apart from its schedule: `Reducer`, its states, and the built-in ones."""
