"""Nonlinear least squares and networks."""
