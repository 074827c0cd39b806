"""Plans and runs any operation: operation -> problem -> plan -> launch."""
