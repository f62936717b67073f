"""Hansen's (1996) test that there is a threshold, and his (2000) likelihood-ratio interval for it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from jaxmetrics.inference.hypotheses import HypothesisTest

_DRAWS = 9999


def _axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which it is more than rounding, and the standard deviations along them."""
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-10 * variances.max(initial=0)
    return directions[:, kept], np.sqrt(variances[kept])


def sup_test(name: str, scores: np.ndarray, covariance: np.ndarray, widths: Sequence[int]) -> HypothesisTest:
    """The largest LM statistic among candidates, each of which has `width` of the stacked `scores`.

    Its distribution is simulated from normal scores with their covariance, always with the same seed.
    """
    ends = np.cumsum(widths)
    blocks = [
        _axes(covariance[end - width : end, end - width : end])
        for end, width in zip(ends, widths, strict=True)
    ]
    if not (ranks := [len(spreads) for _, spreads in blocks if len(spreads)]):
        return HypothesisTest(f"{name}: there is no variance to judge by", np.nan, np.nan, "sup-LM")
    whiten = block_diag(*(directions / spreads for directions, spreads in blocks))
    directions, spreads = _axes(covariance)
    draws = (whiten.T @ (directions * spreads)) @ np.random.default_rng(0).standard_normal(
        (len(spreads), _DRAWS)
    )
    squares = np.column_stack([scores @ whiten, draws]) ** 2
    largest = np.add.reduceat(squares, np.cumsum([0, *ranks[:-1]])).max(0)
    return HypothesisTest(name, float(largest[0]), float(np.mean(largest >= largest[0])), "sup-LM")


def likelihood_ratios(losses: np.ndarray, nobs: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(losses == losses.min(), 0, nobs * (losses / losses.min() - 1))


def accepted(ratios: np.ndarray, level: float) -> np.ndarray:
    return ratios <= -2 * np.log(1 - np.sqrt(level))


class Profile(NamedTuple):
    """The least loss at each candidate, in ascending order of the candidates."""

    candidates: np.ndarray
    losses: np.ndarray


class Threshold(NamedTuple):
    """`q` is each row's value of the variable, and `jumps` the change in its mean at the threshold."""

    profile: Profile
    q: np.ndarray
    jumps: np.ndarray
    holds_until_next: bool

    def variance_ratio(self, resid: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> float:
        """Hansen's eta squared: the errors' variance at the threshold over their variance everywhere."""
        at, squares = self.profile.candidates[self.profile.losses.argmin()], weights / counts * resid**2
        spread = np.sqrt(np.average((self.q - np.average(self.q, weights=counts)) ** 2, weights=counts))
        kernel = np.maximum(1 - ((self.q - at) / (2.34 * spread * counts.sum() ** -0.2)) ** 2, 0)
        near = np.average(squares, weights=kernel * weights * self.jumps**2 + 1e-300)
        return float(near / np.average(squares, weights=counts)) if squares.any() else 1.0

    def interval(self, ratios: np.ndarray, level: float) -> tuple[float, float]:
        """All the values that split the rows as an accepted candidate does, and those between."""
        low, high = self.profile.candidates[accepted(ratios, level)][[0, -1]]
        if self.holds_until_next:
            return low, self.q[self.q > high].min(initial=self.q.max())
        return self.q[self.q < low].max(initial=self.q.min()), high
