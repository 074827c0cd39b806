"""Write-backs: a function of each value and of its slice's statistics, as in softmax."""
