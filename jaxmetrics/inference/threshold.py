"""Hansen's (2000) likelihood-ratio interval for a threshold."""

from typing import NamedTuple

import numpy as np


def likelihood_ratios(losses: np.ndarray, nobs: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(losses == losses.min(), 0, nobs * (losses / losses.min() - 1))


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
        low, high = self.profile.candidates[ratios <= -2 * np.log(1 - np.sqrt(level))][[0, -1]]
        if self.holds_until_next:
            return low, self.q[self.q > high].min(initial=self.q.max())
        return self.q[self.q < low].max(initial=self.q.min()), high
