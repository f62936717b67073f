"""The errors of quantile fits on arrays, under any transformation."""

import dataclasses

import jax
import numpy as np

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.estimators.quantile.linear import Quantile
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference import quantile
from jaxmetrics.inference.request import Clusters, groupings, with_errors
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.batching import map_each
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups
from jaxmetrics.runtime.types import Array, PyTree, setting
from jaxmetrics.solvers.implicit import constant


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class QuantileRequest:
    clusters: Groups | None
    method: str | None = setting()

    def __call__(self, estimator: Estimator, design: PyTree, solution: Solution, rows: Rows) -> Solution:
        assert isinstance(estimator, Quantile)
        xp, tau = namespace(*rows), estimator.tau
        scaled = with_residuals(rows.x, None, rows.weights**2)
        taus = tau.ravel()
        widths, spreads = quantile.bandwidths(taus, scaled.nobs, halved=self.method != "iid"), None
        if self.method in (None, "nid"):
            beside = Quantile(xp.concatenate([taus - widths, taus + widths])).fit(design, rows)
            low, high = xp.split(xp.where(beside.converged[:, None], beside.coef, np.nan), 2)
            spreads = high - low
        flat = jax.tree.map(lambda leaf: leaf.reshape(tau.size, *leaf.shape[tau.ndim :]), solution)
        each = map_each(_with_errors, (flat, taus, widths, spreads), self, scaled, rows)
        return jax.tree.map(lambda leaf: leaf.reshape(tau.shape + leaf.shape[1:]), each)


def _with_errors(
    item: tuple[Solution, Array, Array, Array | None],
    request: QuantileRequest,
    design: Linearization,
    rows: Rows,
) -> Solution:
    (solution, tau, width, spread), (X, y, weights), xp = item, rows[:3], namespace(*rows)
    resid, is_tied = (
        weights * quantile.without_rounding(y - X @ solution.coef, xp.abs(X) @ xp.abs(solution.coef)),
        xp.zeros((), bool),
    )

    def by_kernel() -> Array:
        return quantile.normal_kernel(
            resid[None], quantile.kernel_width(resid, design.counts, tau, width)[None]
        )

    if spread is not None:
        rises, floor = (weights * (X @ spread))[None], 1e-3 * (weights * abs(X @ solution.coef)).mean()[None]
        densities = quantile.difference_quotients(rises, width[None], floor)
        if request.method is None:
            crossed = quantile.crossings(rises, floor)[0] @ design.counts
            is_few = quantile.are_too_few(width, design.nobs / design.rank)
            densities = xp.where(
                is_few | quantile.cross_too_often(crossed, design.nobs), by_kernel(), densities
            )
            is_tied = quantile.are_tied(design.counts @ (resid == 0), design, tau, width)
    elif request.method == "ker":
        densities = by_kernel()
    else:
        slope = quantile.sparsity(resid, design.counts, design.rank, width)
        densities = 1 / xp.where(slope > 0, slope, np.inf)[None, None]
    Q = X @ design.basis
    gram = (Q * (densities[0] * design.weights)[:, None]).T @ Q
    (basis,), (undetermined,) = quantile.breads(design, gram[None], tau[None])
    meat = tau * (1 - tau) * xp.eye(len(basis), dtype=basis.dtype)
    if request.clusters is not None:
        sums = quantile.cluster_scores(design, weights * quantile.score_signs(resid, tau), request.clusters)
        meat, undetermined = (
            sums.T @ sums,
            undetermined | quantile.cancel_within_clusters(constant(design), request.clusters),
        )
    return with_errors(solution, Covariance(basis, meat, design.df_resid), undetermined | is_tied)


def quantile_request(vcov: str | None, cluster: Clusters, n: int) -> QuantileRequest | None:
    if vcov is None and cluster is None:
        return None
    quantile.checked_method(vcov, cluster is not None)
    if len(clusters := groupings(cluster, n)) > 1:
        raise InputError("for quantiles, cluster must be one label per row")
    return QuantileRequest(clusters[0] if clusters else None, vcov)
