"""The one sandwich. Classical, robust, clustered and HAC covariances differ in the meat alone.

The same code runs in NumPy on host data, where it needs no compilation, and in `jax.numpy` otherwise.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.runtime.arguments import namespace, nan_if, nonzero_or_one, reject
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups, group_sums, group_totals, intersect
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.rank import negligible, resolution

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "HAC")
_BLOCK_ELEMENTS = 2**16


class Covariance(NamedTuple):
    """`basis @ meat @ basis.T`, kept in pieces because the product can lose every digit of `g'Vg`."""

    basis: Any
    meat: Any
    df: Any
    """The degrees of freedom of t and F statistics."""
    clusters: tuple[Any, ...] = ()
    repaired: Any = False
    """Whether negative eigenvalues were set to zero."""
    floor: Any = 0.0
    """A variance up to this, along a direction of length one in the basis, is rounding and means nothing."""

    def voided(self, condition: Any = True) -> "Covariance":
        """With no standard error at all, if `condition` holds."""
        return self._replace(floor=namespace(self.meat).where(condition, np.inf, self.floor))

    def variances(self, directions: Any) -> Any:
        """Along each row of `directions`, which are in the basis. NaN for those that are rounding."""
        xp, squares = namespace(directions, self.meat), (directions**2).sum(1)
        variances = ((directions @ self.meat) * directions).sum(1)
        excess = variances - xp.where(squares > 0, self.floor, 0) * squares
        terms = (abs(directions) @ xp.sqrt(abs(constant(self.meat).diagonal()))) ** 2
        return nan_if(negligible(excess, terms) & (squares > 0), variances)

    @property
    def matrix(self) -> Any:
        product, void = self.basis @ self.meat @ self.basis.T, ~(self.variances(self.basis) >= 0)
        return nan_if(void[:, None] | void[None], (product + product.T) / 2)

    def without(self, undetermined: Any) -> Any:
        """The matrix, with NaN for those coefficients."""
        return nan_if(undetermined[:, None] | undetermined[None], self.matrix)

    def standard_errors(self, gradients: np.ndarray | None = None) -> np.ndarray:
        """Of the coefficients, or of the functions of them whose gradients are the rows of `gradients`."""
        directions = self.basis if gradients is None else gradients @ self.basis
        sizes = nonzero_or_one(abs(directions).max(1, initial=0))  # a square might leave the range
        return sizes * self.variances(directions / sizes[:, None]) ** 0.5


def _covariance(fit: Linearization, meat: Any) -> Covariance:
    df = namespace(meat).where(fit.is_likelihood, np.inf, fit.df_resid)[()]
    return Covariance(fit.basis, meat, df, floor=fit.noise).voided(fit.is_exact)


def _sum_of_outer_products(rows: Callable[[slice], Any], count: int, basis: Any) -> Any:
    """On the host, blocks keep the temporaries in the cache."""
    step = max(_BLOCK_ELEMENTS // len(basis), 256) if namespace(basis) is np else count
    blocks = (rows(slice(first, first + step)) for first in range(0, count, step))
    return sum(block.T @ block for block in blocks)


def _per_degree_of_freedom(amount: Any, fit: Linearization) -> Any:
    return amount / nan_if(fit.df_resid <= 0, fit.df_resid)


def _classical(fit: Linearization) -> Any:
    if fit.classical is not None:
        return fit.classical
    xp = namespace(fit.basis)
    return _per_degree_of_freedom(fit.rss, fit) * xp.eye(fit.basis.shape[1], dtype=fit.basis.dtype)


def robust_sum(fit: Linearization, kind: str) -> Any:
    """Of the squared scores. It adds up over batches of rows."""
    xp = namespace(fit.basis)
    own_weights = fit.weights / xp.where(fit.counts > 0, fit.counts, 1)
    multiplier = own_weights * xp.sqrt(fit.counts) * fit.resid

    def scores(rows: slice) -> Any:
        whitened, scale = fit.X[rows] @ fit.basis, multiplier[rows]
        if kind in ("HC2", "HC3"):
            bends = 1 if fit.curvature is None else fit.curvature[rows]
            room = 1 - own_weights[rows] * bends * xp.einsum("ij,ij->i", whitened, whitened)
            exact = reject(
                room < xp.finfo(room.dtype).eps ** 0.5,
                lambda: (
                    f"{kind} is undefined: row {rows.start + int(room.argmin())} of those used has "
                    "leverage 1, as the only row of a category has. Remove such rows, or use HC1"
                ),
            )
            scale = scale / nan_if(exact, room) ** (0.5 if kind == "HC2" else 1)
        return (whitened if fit.score_rows is None else fit.score_rows[rows] @ fit.basis) * scale[:, None]

    return _sum_of_outer_products(scores, len(fit.X), fit.basis)


def robust_covariance(fit: Linearization, kind: str, total: Any) -> Covariance:
    scale = _per_degree_of_freedom(fit.nobs if kind == "HC1" else fit.df_resid, fit)
    return _covariance(fit, scale * total)


def clustered(fit: Linearization, kind: str, clusters: Sequence[Groups], variance: Any) -> Covariance:
    """`variance` is that of the rows' own residuals, since `fit` may hold their sums."""
    xp = namespace(fit.basis)

    def one_way(groups: Groups) -> tuple[Any, Any]:
        count = (group_totals(fit.counts, groups) > 0).sum()
        alone = reject(count < 2, lambda: "cluster must have at least two groups; the rows used have one")
        sums = group_sums(fit.scored, fit.weights * fit.resid, groups)
        meat = _sum_of_outer_products(lambda rows: sums[rows] @ fit.basis, len(sums), fit.basis)
        return meat * nan_if(alone, count / xp.maximum(count - 1, 1)), count

    meats, counts = zip(*map(one_way, clusters), strict=True)
    meat, repaired = meats[0], False
    if len(clusters) == 2:
        # In the orthonormal basis, the repair does not depend on the units of the regressors.
        values, vectors = xp.linalg.eigh(sum(meats) - one_way(intersect(*clusters))[0])
        meat = (vectors * xp.maximum(values, 0)[None]) @ vectors.T
        repaired = values.min() < -(xp.finfo(values.dtype).eps ** 0.5) * abs(values).max()
    scale = _per_degree_of_freedom(fit.nobs - 1 if kind == "HC1" else fit.df_resid, fit)
    fewest = xp.minimum(counts[0], counts[-1])
    # Rounding adds up within a cluster, whose sum may also cancel, as for a term with a value per cluster.
    floor = fit.noise * fit.nobs / fewest + resolution(meat) * variance
    return Covariance(fit.basis, scale * meat, fewest - 1, counts, repaired, constant(floor))


def default_lags(nobs: Any) -> Any:
    return namespace(nobs).floor(4 * (nobs / 100) ** (2 / 9))


def _newey_west(fit: Linearization, periods: Any, lags: Any) -> Any:
    """Bartlett's weight for two rows is the share of the windows of `lags + 1` periods that hold both.

    So the meat is a sum of squared window sums, at a cost that does not depend on `lags` or on gaps.
    """
    xp = namespace(fit.basis)
    order, width = xp.argsort(periods), xp.asarray(lags + 1).astype(periods.dtype)
    periods, multiplier = periods[order], (fit.weights * fit.resid)[order]
    running = fit.scored[xp.concatenate([order[:1], order])]
    running *= xp.pad(multiplier, (1, 0))[:, None]
    changes = xp.sort(xp.concatenate([periods, periods + width]), stable=True)
    if xp is np:
        running, changes = running.cumsum(0, out=running), changes[np.diff(changes, append=np.inf) > 0]
    else:
        running = running.cumsum(0)
    last, first = (xp.searchsorted(periods, changes[:-1] - back, side="right") for back in (0, width))
    scale = xp.sqrt(xp.diff(changes) / width).astype(running.dtype)

    def windows(rows: slice) -> Any:
        return (running[last[rows]] - running[first[rows]]) @ fit.basis * scale[rows, None]

    return _sum_of_outer_products(windows, len(scale), fit.basis) * _per_degree_of_freedom(fit.nobs, fit)


def checked_kind(vcov: str | None, cluster_count: int, lags: Any, frequencies: bool) -> str:
    """The kind of covariance that the options ask for. Those that contradict each other raise."""
    if cluster_count > 2:
        raise InputError(f"cluster takes one or two groupings; got {cluster_count}")
    asked = ("HC1" if cluster_count else "iid") if vcov is None else vcov
    kind = next((kind for kind in KINDS if isinstance(asked, str) and kind.lower() == asked.lower()), None)
    if kind is None:
        raise InputError(f"vcov must be one of {', '.join(KINDS)}, and clusters go in cluster=; got {vcov!r}")
    if cluster_count and kind not in ("HC0", "HC1"):
        raise InputError(f"with cluster=, vcov must be HC1 (the default) or HC0; got {vcov!r}")
    if lags is not None and kind != "HAC":
        raise InputError(f'lags is for vcov="HAC"; got vcov={kind!r}')
    if frequencies and kind == "HAC":
        raise InputError("HAC errors need one observation per period, so they cannot take freq_weights")
    return kind


def sandwich(
    fit: Linearization, kind: str, clusters: Sequence[Groups] = (), periods: Any = None, lags: Any = None
) -> Covariance:
    """The covariance of a checked `kind`. HAC needs `lags` and whole-number `periods`."""
    if fit.lacks.model and kind == "iid":
        raise InputError(
            '"iid" errors need a loss that is minus a log-likelihood. If this one is, give likelihood=True'
        )
    if fit.lacks.leverage and kind in ("HC2", "HC3"):
        raise InputError(
            f"{kind} needs a loss of one linear index, since otherwise a row has no one leverage; use HC1"
        )
    if clusters:
        return clustered(fit, kind, clusters, fit.rss / fit.nobs).voided(fit.is_exact)
    if kind == "HAC":
        return _covariance(fit, _newey_west(fit, periods, lags))
    if kind == "iid":
        covariance = _covariance(fit, _classical(fit))
        # A likelihood gives the variance without the residuals, so an exact fit has one too.
        return covariance._replace(floor=namespace(fit.basis).where(fit.is_likelihood, 0, covariance.floor))
    return robust_covariance(fit, kind, robust_sum(fit, kind))
