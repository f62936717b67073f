"""Differentiable, batched regression estimators on JAX."""

from jaxmetrics import core, losses

__all__ = ["core", "losses"]
