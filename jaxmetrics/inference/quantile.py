"""The covariance of quantile coefficients, `tau (1 - tau) inv(D) Q inv(D)`, as R's quantreg estimates it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.quantile.linear import solve_one
from jaxmetrics.inference.grams import invert
from jaxmetrics.inference.sandwich import sandwich
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups, group_sums
from jaxmetrics.runtime.types import Array

METHODS = {
    "nid": "nid (Hendricks-Koenker sandwich)",
    "ker": "ker (Powell's kernel sandwich)",
    "iid": "iid (one error distribution for all rows)",
}
_Z = float(special.ndtri(0.975))
_TIED = 1e-9
_ROWS_PER_COEFFICIENT, _MOST_CROSSED, _MOST_TIED = 10, 1e-3, 4
_DRAWS, _NOISE_DRAWS, _FEW_DF = 20_000, 500, 200


def checked_method(vcov: str | None, is_clustered: bool) -> str:
    method = "nid" if vcov is None else vcov
    if method not in METHODS:
        raise InputError(f"for quantiles, vcov must be one of {', '.join(METHODS)}; got {method!r}")
    if method == "iid" and is_clustered:
        raise InputError('with cluster=, vcov must be "nid" or "ker"')
    return method


def _normal_quantile(share: Any) -> Array:
    return (special if namespace(share) is np else jax.scipy.special).ndtri(share)


def bandwidths(taus: Any, nobs: Any, halved: bool = True) -> Any:
    """Hall and Sheather's, in units of probability, `halved` until `tau` plus or minus it is a quantile."""
    xp, z = namespace(taus, nobs), _normal_quantile(taus)
    widths = (_Z**2 * 1.5 * xp.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1) / nobs) ** (1 / 3)
    halvings = xp.maximum(xp.floor(xp.log2(widths / xp.minimum(taus, 1 - taus))) + 1, 0)
    return widths / 2**halvings if halved else widths


def order_statistics(values: Array, counts: Array, ranks: Array) -> Array:
    """Of the sample in which each value occurs `counts` times. Ranks start at zero."""
    xp = namespace(values, counts)
    if xp is np and counts.min() == counts.max() == 1:
        return np.partition(values, ranks.astype(int))[ranks.astype(int)]
    order = xp.argsort(values)
    return values[order][xp.searchsorted(counts[order].cumsum(), ranks, side="right")]


def without_rounding(resid: Array, y: Array) -> Any:
    """The rows that a fit passes through get a residual of exactly zero, in any unit."""
    xp, some = namespace(resid), slice(None, None, max(1, len(y) // 1000))
    eps, levels = float(xp.finfo(resid.dtype).eps), xp.sort(abs(y[some]))
    typical = levels[(len(levels) - 1 + (levels == 0).sum()) // 2]
    floor = _TIED * xp.median(abs(resid[some])) + min(450 * eps, 1e-6) * (typical + abs(y))
    return xp.where(abs(resid) <= floor, 0, resid)


def score_signs(resid: Array, tau: Any) -> Array:
    return namespace(resid).where(resid == 0, 0, tau - (resid < 0))


def kernel_width(resid: Array, counts: Array, tau: Any, bandwidth: Any) -> Any:
    xp, n = namespace(resid), counts.sum()
    places = xp.stack([(n - 1) / 4, (n - 1) * 0.75])
    ranks = xp.concatenate([xp.floor(places), xp.ceil(places)])
    low, high = order_statistics(resid, counts, ranks).reshape(2, 2)
    spread = xp.diff(low + (high - low) * (places % 1))[0] / 1.34
    deviation = xp.sqrt(counts @ (resid - counts @ resid / n) ** 2 / xp.maximum(n - 1, 1))
    return (_normal_quantile(tau + bandwidth) - _normal_quantile(tau - bandwidth)) * xp.minimum(
        deviation, spread
    )


def sparsity(resid: Array, counts: Array, rank: Any, bandwidth: Any) -> Any:
    """The slope of the residuals' quantile function, from those nearest zero. Zero if they are too few."""
    xp, n, exact = namespace(resid), counts.sum(), counts @ (resid == 0)
    length = xp.maximum(rank + 1, xp.ceil(n * bandwidth)) + 1
    steps = xp.arange(length if xp is np else len(resid), dtype=resid.dtype)
    order, used, ranks = xp.argsort(abs(resid), stable=True), steps < length, xp.minimum(exact + steps, n - 1)
    nearest = resid[order][xp.searchsorted(counts[order].cumsum(), ranks, side="right")]
    nearest = xp.where(used, xp.sort(xp.where(used, nearest, np.inf)), 0)
    line = xp.column_stack([xp.ones_like(steps), (exact + steps + 1) / xp.maximum(n - rank, 1)])
    slope = solve_one(line, nearest, used.astype(resid.dtype), xp.asarray(0.5, resid.dtype)).coef[1]
    return xp.where(exact + length > n, 0, slope)


def cluster_scores(design: Linearization, scores: Array, groups: Groups) -> Array:
    """A fit shrinks each cluster's score by its leverage. Adding that back keeps intervals honest."""
    sums = group_sums(design.X, scores, groups) @ design.basis
    pull = namespace(sums).einsum("ij,ij->i", design.X, (sums @ design.basis.T)[groups.codes])
    return sums + group_sums(design.X, design.weights * pull, groups) @ design.basis


def cancel_within_clusters(design: Linearization, groups: Groups) -> Array:
    """The terms whose scores must cancel in every cluster. Only the fit's own few rows would be left."""
    probe = np.random.default_rng(0).normal(size=(len(design.X), 1)).astype(design.X.dtype)
    resid = (probe - design.X @ design.project(probe))[:, 0]
    return namespace(resid).isnan(sandwich(design._replace(resid=resid), "HC0", [groups]).standard_errors())


class Breads(NamedTuple):
    """For each quantile, `basis @ inv(D)` and the coefficients for which `D` says nothing."""

    bases: np.ndarray
    undetermined: np.ndarray


def rows_per_coefficient(design: Linearization, terms: Iterable[Sequence[int]]) -> float:
    """On average, or in the smallest category of any term if that is less."""
    shares = design.weights / design.weights.sum()
    means, squares = shares @ design.X, np.einsum("i,ij,ij->j", shares, design.X, design.X)
    is_dummy, smallest = np.isclose(means, squares, 1e-9, 0), 1 / max(design.rank, 1)
    for own in (list(term) for term in terms if is_dummy[list(term)].all()):
        smallest = min([smallest, *(share for share in (*means[own], 1 - means[own].sum()) if share > _TIED)])
    return smallest * design.nobs


def are_too_few(bandwidths: Array, rows: float) -> Array:
    """For `nid`, those of a coefficient's `rows` that lie between the two fits whose gap gives the density.

    Some gaps are then tiny by chance. Their densities swamp the rest, and intervals cover as little as 50%.
    """
    return 2 * bandwidths * rows < _ROWS_PER_COEFFICIENT


def are_tied(on_the_fit: Array, design: Linearization, taus: Array, bandwidths: Array) -> Array:
    """Whether so many rows share the fitted value that one step to the next would look significant."""
    sampling = (design.nobs * taus * (1 - taus)) ** 0.5
    return on_the_fit - design.rank >= namespace(taus).minimum(
        _MOST_TIED * sampling, 2 * bandwidths * design.nobs
    )


def cross_too_often(crossed: Array, nobs: float) -> Array:
    """The gaps are as tiny beside the rows at which the two fits cross."""
    return crossed >= _MOST_CROSSED * nobs


def breads(design: Linearization, grams: Array, taus: Array) -> Breads:
    """`design` has the weights `counts * w^2`, and `grams` those times the densities of `w u`."""
    inverses = invert(grams, design.basis)
    beyond_the_data = design.nobs * namespace(taus).minimum(taus, 1 - taus) < 1
    return Breads(
        design.basis[None] @ inverses.matrices,
        inverses.undetermined | beyond_the_data[:, None] | design.dropped[None],
    )


def difference_quotients(rises: Array, widths: Array, floors: Array) -> Array:
    """Densities from each row's rise between the quantiles on either side. Where they cross there is none."""
    return 2 * widths[:, None] / namespace(rises).where(rises > _TIED * floors[:, None], rises, np.inf)


def crossings(rises: Array, floors: Array) -> Array:
    return rises < -_TIED * floors[:, None]


def meetings(distances: np.ndarray, floors: np.ndarray) -> np.ndarray:
    return distances <= _TIED * floors[:, None]


def normal_kernel(resid: Array, widths: Array) -> Array:
    xp = namespace(resid, widths)
    rates = (1 / xp.where(widths > 0, widths, np.inf))[:, None]
    return xp.exp(-((resid * rates) ** 2) / 2) * (rates / (2 * np.pi) ** 0.5)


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
