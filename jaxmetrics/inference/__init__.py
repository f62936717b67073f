"""Covariances and tests on arrays."""

from jaxmetrics.inference.covariance import covariance, ols_covariance
from jaxmetrics.inference.hypotheses import HypothesisTest

__all__ = ["HypothesisTest", "covariance", "ols_covariance"]
