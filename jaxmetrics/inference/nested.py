"""A regression against a smaller one inside it: the test, and the bias from the terms left out."""

import dataclasses

import numpy as np

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.hypotheses import HypothesisTest, wald
from jaxmetrics.inference.sandwich import Covariance


def nested_test(
    name: str, long: Linearization, covariance: Covariance, X: np.ndarray, resid: np.ndarray
) -> HypothesisTest:
    """Wald's test that the mean is in the span of the independent columns `X`, whose fit leaves `resid`."""
    kept = ~long.dropped
    coordinates = long.coordinates(np.column_stack([X, resid]))[kept]
    directions = np.zeros((long.rank - X.shape[1], len(kept)))
    directions[:, kept] = np.linalg.qr(coordinates[:, :-1], mode="complete")[0][:, X.shape[1] :].T
    test = wald(name, covariance, directions, directions[:, kept] @ coordinates[:, -1])
    sums = {"rss_restricted": float((long.weights * resid) @ resid), "rss_unrestricted": float(long.rss)}
    return dataclasses.replace(test, details=sums)


def product_range(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """The least and greatest product of a number from each range. A range may be unbounded."""
    corners = [a * b if a and b else 0.0 for a in first for b in second]
    return min(corners), max(corners)
