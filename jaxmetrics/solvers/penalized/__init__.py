"""Least squares with L1 and L2 penalties: `min b'Gb / 2 - c'b + sum(l1 |b| + l2 b^2 / 2)`."""
