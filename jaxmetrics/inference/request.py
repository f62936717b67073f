"""The covariance options of a call on arrays, and the errors that they add to its solution."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.parameters import flattened, shaped_like
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.inference.sandwich import Covariance, checked_kind, default_lags, sandwich
from jaxmetrics.runtime.arguments import checked, namespace, nan_if, reject, shaped
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups, checked_groups
from jaxmetrics.runtime.types import Array, PyTree, setting
from jaxmetrics.solvers.status import Status

Clusters = ArrayLike | Sequence[ArrayLike] | None


def whole_numbers(name: str, values: Any, dtype: Any) -> tuple[Any, Any]:
    expected = "whole and zero or more"
    return checked(name, values, dtype, lambda v: (v >= 0) & (v < np.inf) & (v == v.round()), expected)


def groupings(cluster: Any, n: int) -> list[Groups]:
    if cluster is None:
        return []
    if isinstance(cluster, list | tuple) and len(cluster) and np.ndim(cluster[0]):
        return [groups for part in cluster for groups in groupings(part, n)]
    if np.ndim(cluster) == 2:
        return groupings(list(namespace(cluster).asarray(cluster).T), n)
    groups = checked_groups("cluster", cluster, n)
    if groups.limit < 2:
        raise InputError("cluster must have at least two groups; the rows used have one")
    if isinstance(cluster, jax.core.Tracer) and jnp.issubdtype(cluster.dtype, jnp.floating):
        # Rounding may have merged such labels. One cluster gives NaN errors.
        are_distinct = abs(cluster).max() < 2.0 ** (jnp.finfo(cluster.dtype).nmant + 1)
        groups = Groups(groups.codes * are_distinct, groups.limit)
    return [groups]


def _periods(time: Any, counts: Any) -> tuple[Any, Any]:
    xp, used = namespace(counts), counts > 0
    if time is None:
        return xp.cumsum(used), False
    time = xp.asarray(time)
    fractional = reject(used & (time != time.round()), lambda: "time must hold whole numbers of periods")
    ordered = xp.sort(xp.where(used, time, time.max() + 1 + xp.arange(len(time))))
    repeats = reject(xp.diff(ordered) == 0, lambda: "time must not repeat")
    return xp.where(used, time, 0).astype(int), fractional.any() | repeats.any()


def with_errors(solution: Solution, covariance: Covariance, undetermined: Array) -> Solution:
    """Away from a minimum they are NaN."""
    xp = namespace(covariance.meat)
    is_minimum = solution.converged | (solution.status == int(Status.NOT_IDENTIFIED))
    covariance, unknown = covariance.voided(~is_minimum), undetermined | flattened(solution.dropped)
    # The root of a variance of zero would have no derivative.
    se = covariance._replace(basis=xp.where(unknown[:, None], 1, covariance.basis)).standard_errors()
    return dataclasses.replace(
        solution, vcov=covariance.without(unknown), se=shaped_like(solution.coef, nan_if(unknown, se))
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Request:
    clusters: list[Groups]
    lags: Array | None
    time: Array | None
    kind: str = setting()

    @classmethod
    def of(
        cls,
        n: int,
        vcov: str | None,
        cluster: Clusters,
        lags: ArrayLike | None,
        time: ArrayLike | None,
        frequencies: bool = False,
    ) -> "Request":
        clusters = groupings(cluster, n)
        kind = checked_kind(vcov, len(clusters), lags, frequencies)
        lags = None if lags is None else shaped("lags", lags, ())
        time = None if time is None or kind != "HAC" else shaped("time", time, (n,))
        return cls(clusters, lags, time, kind)

    def covariance(self, fit: Linearization) -> Covariance:
        if self.kind != "HAC":
            return sandwich(fit, self.kind, self.clusters)
        periods, bad_time = _periods(self.time, fit.counts)
        chosen = default_lags(fit.nobs) if self.lags is None else self.lags
        lags, bad_lags = whole_numbers("lags", chosen, fit.basis.dtype)
        return sandwich(fit, self.kind, periods=periods, lags=lags).voided(bad_time | bad_lags)

    def __call__(self, estimator: Estimator, design: PyTree, solution: Solution, rows: Rows) -> Solution:
        fit, request = estimator.linearize(design, solution.coef, rows), self
        if not in_transformation():  # where a fault can raise, and nothing more is compiled
            fit, request, solution = jax.device_get((fit, request, solution))
        return with_errors(solution, request.covariance(fit), fit.dropped)


def requested(
    data: Data, vcov: str | None, cluster: Clusters, lags: ArrayLike | None, time: ArrayLike | None
) -> Request | None:
    if all(option is None for option in (vcov, cluster, lags)):
        return None
    return Request.of(data.y.shape[-1], vcov, cluster, lags, time)
