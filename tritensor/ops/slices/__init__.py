"""What scans and write-backs share: both give a result for each value of a slice."""
