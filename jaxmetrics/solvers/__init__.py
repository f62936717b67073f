"""Numerical methods on clean arrays. Nothing here checks arguments or raises."""
