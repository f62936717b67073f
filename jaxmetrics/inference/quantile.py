"""The covariance of quantile coefficients, `tau (1 - tau) inv(D) Q inv(D)`, as R's quantreg estimates it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmetrics import core
from jaxmetrics.core._regression import Regression
from jaxmetrics.inference.grams import invert

METHODS = {
    "nid": "nid (Hendricks-Koenker sandwich)",
    "ker": "ker (Powell's kernel sandwich)",
    "iid": "iid (one error distribution for all rows)",
}
_TIED = 1e-9
_ROWS_PER_COEFFICIENT, _MOST_CROSSED, _MOST_TIED = 10, 1e-3, 4
_DRAWS, _NOISE_DRAWS, _FEW_DF = 20_000, 500, 200


def bandwidths(taus: np.ndarray, nobs: float, halved: bool = True) -> np.ndarray:
    """Hall and Sheather's, in units of probability, `halved` until `tau` plus or minus it is a quantile."""
    z = special.ndtri(taus)
    widths = (special.ndtri(0.975) ** 2 * 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1) / nobs) ** (
        1 / 3
    )
    while halved and (wide := widths >= np.minimum(taus, 1 - taus)).any():
        widths = np.where(wide, widths / 2, widths)
    return widths


def order_statistics(values: np.ndarray, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Of the sample in which each value occurs `counts` times. Ranks start at zero."""
    if counts.max() == 1:
        return np.partition(values, ranks.astype(int))[ranks.astype(int)]
    order = np.argsort(values)
    return values[order][np.searchsorted(counts[order].cumsum(), ranks, side="right")]


def without_rounding(resid: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows that a fit passes through get a residual of exactly zero, in any unit."""
    some = slice(None, None, max(1, len(y) // 1000))
    levels = np.abs(y[some][y[some] != 0])
    floor = _TIED * np.median(np.abs(resid[some])) + 1e-13 * (np.median(levels) if len(levels) else 0)
    return np.where(np.abs(resid) <= floor + 1e-13 * np.abs(y), 0, resid)


def score_signs(resid: np.ndarray, tau: float) -> np.ndarray:
    return np.where(resid == 0, 0, tau - (resid < 0))


def kernel_width(resid: np.ndarray, counts: np.ndarray, tau: float, bandwidth: float) -> float:
    n = counts.sum()
    places = np.array([0.25, 0.75]) * (n - 1)
    low, high = order_statistics(resid, counts, np.concatenate([np.floor(places), np.ceil(places)])).reshape(
        2, 2
    )
    spread = np.diff(low + (high - low) * (places % 1))[0] / 1.34
    deviation = np.sqrt(counts @ (resid - counts @ resid / n) ** 2 / max(n - 1, 1))
    return float(np.diff(special.ndtri([tau - bandwidth, tau + bandwidth]))[0] * min(deviation, spread))


def sparsity(resid: np.ndarray, counts: np.ndarray, rank: int, bandwidth: float) -> float:
    """The slope of the residuals' quantile function, from those nearest zero. Zero if they are too few."""
    n, exact = counts.sum(), counts[resid == 0].sum()
    length = int(max(rank + 1, np.ceil(n * bandwidth))) + 1
    if exact + length > n:
        return 0.0
    order = np.argsort(np.abs(resid), kind="stable")
    ranks = exact + np.arange(length)
    nearest = np.sort(resid[order][np.searchsorted(counts[order].cumsum(), ranks, side="right")])
    return float(
        core.quantreg(np.column_stack([np.ones(length), (ranks + 1) / (n - rank)]), nearest, 0.5).coef[1]
    )


class Breads(NamedTuple):
    """For each quantile, `basis @ inv(D)` and the coefficients for which `D` says nothing."""

    bases: np.ndarray
    undetermined: np.ndarray


def rows_per_coefficient(design: Regression, terms: Iterable[Sequence[int]]) -> float:
    """On average, or in the smallest category of any term if that is less."""
    shares = design.weights / design.weights.sum()
    means, squares = shares @ design.X, np.einsum("i,ij,ij->j", shares, design.X, design.X)
    is_dummy, smallest = np.isclose(means, squares, 1e-9, 0), 1 / max(design.rank, 1)
    for own in (list(term) for term in terms if is_dummy[list(term)].all()):
        smallest = min([smallest, *(share for share in (*means[own], 1 - means[own].sum()) if share > _TIED)])
    return smallest * design.nobs


def are_too_few(bandwidths: np.ndarray, rows: float) -> np.ndarray:
    """For `nid`, those of a coefficient's `rows` that lie between the two fits whose gap gives the density.

    Some gaps are then tiny by chance. Their densities swamp the rest, and intervals cover as little as 50%.
    """
    return 2 * bandwidths * rows < _ROWS_PER_COEFFICIENT


def are_tied(
    on_the_fit: np.ndarray, design: Regression, taus: np.ndarray, bandwidths: np.ndarray
) -> np.ndarray:
    """Whether so many rows share the fitted value that one step to the next would look significant."""
    sampling = np.sqrt(design.nobs * taus * (1 - taus))
    return on_the_fit - design.rank >= np.minimum(_MOST_TIED * sampling, 2 * bandwidths * design.nobs)


def cross_too_often(crossed: np.ndarray, nobs: float) -> np.ndarray:
    """The gaps are as tiny beside the rows at which the two fits cross."""
    return crossed >= _MOST_CROSSED * nobs


def breads(design: Regression, grams: np.ndarray, taus: np.ndarray) -> Breads:
    """`design` has the weights `counts * w^2`, and `grams` those times the densities of `w u`."""
    inverses = invert(grams, design.basis)
    beyond_the_data = design.nobs * np.minimum(taus, 1 - taus) < 1
    return Breads(
        design.basis @ inverses.matrices, inverses.undetermined | beyond_the_data[:, None] | design.dropped
    )


def difference_quotients(rises: np.ndarray, widths: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Densities from each row's rise between the quantiles on either side. Where they cross there is none."""
    return 2 * widths[:, None] / np.where(rises > _TIED * floors[:, None], rises, np.inf)


def crossings(rises: np.ndarray, floors: np.ndarray) -> np.ndarray:
    return rises < -_TIED * floors[:, None]


def meetings(distances: np.ndarray, floors: np.ndarray) -> np.ndarray:
    return distances <= _TIED * floors[:, None]


def normal_kernel(resid: np.ndarray, widths: np.ndarray) -> np.ndarray:
    widths = np.where(widths > 0, widths, np.inf)[:, None]
    return np.exp(-((resid / widths) ** 2) / 2) / (widths * np.sqrt(2 * np.pi))


def largest_statistics(covariance: np.ndarray, df: int, seed: int) -> np.ndarray:
    """Draws of the largest absolute t statistic among estimates with this covariance.

    With few degrees of freedom each estimate's standard error has its own noise, which is drawn too.
    """
    sizes, rng = np.sqrt(np.diagonal(covariance)), np.random.default_rng(seed)
    values, vectors = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    root = (vectors * np.sqrt(np.maximum(values, 0))).T

    def normals(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, len(sizes))) @ root

    if df > _FEW_DF:
        return np.abs(normals(_DRAWS)).max(1) / np.sqrt(rng.chisquare(df, _DRAWS) / df)
    noise = np.sqrt(np.mean(normals(_NOISE_DRAWS, df) ** 2, 1))
    return np.abs(normals(_DRAWS // _NOISE_DRAWS, _NOISE_DRAWS) / noise).max(-1).ravel()
