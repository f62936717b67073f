"""Any estimator's fit and standard errors on one padded group of rows, for `map_groups`."""

import dataclasses
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.sandwich import sandwich
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.batching import batch_map, chunk_size, factorization_work
from jaxmetrics.runtime.groups import Groups
from jaxmetrics.runtime.types import Array, PyTree

Droppable = Literal["any", "empty", "none"]
Statistics = Callable[[Linearization, Rows], dict[str, Array]]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    kind: str
    statistics: Statistics | None = None
    """More figures of a fit."""
    may_drop: Droppable = "any"
    """A group that loses other columns is fitted alone, to choose among them or to name them."""


class GroupRows(NamedTuple):
    X: PyTree
    Y: Array
    """A column per outcome."""
    weights: Array
    counts: Array
    clusters: tuple[Array, ...] = ()
    """Numbered from zero within each group."""
    periods: Array | None = None

    def only(self, real: Array) -> "GroupRows":
        return self._replace(weights=self.weights * real, counts=self.counts * real)


class Own(NamedTuple):
    """What differs between groups, but not between their rows."""

    lags: Array
    starts: Array | None = None
    """`(outcomes, starts, p)`."""
    known: Array | None = None
    """`(outcomes, p)` estimates, if only their errors are wanted."""


def is_collinear(fit: Linearization) -> Array:
    """Whether it dropped a column that is not empty."""
    return (fit.dropped & (fit.weights @ abs(fit.X) > 0)).any()


def _one_outcome(
    item: tuple[Array, Array | None, Array | None],
    group: GroupRows,
    estimator: Estimator,
    design: PyTree,
    lags: Array,
    plan: Plan,
) -> dict[str, Array]:
    (y, starts, coef), figures = item, {}
    rows, is_settled, undetermined = Rows(group.X, y, group.weights, group.counts), jnp.isfinite(lags), False
    if coef is None:
        solution = (estimator if starts is None else estimator.starting_at(starts)).fit(design, rows)
        coef, undetermined, is_settled = solution.coef, solution.dropped, is_settled & solution.converged
    fit = estimator.linearize(design, coef, rows)
    covariance = sandwich(
        fit, plan.kind, [Groups(codes, len(codes)) for codes in group.clusters], group.periods, lags
    )
    se, held = covariance.standard_errors(), estimator.held(coef)
    lost = fit.dropped & ~held
    is_settled &= jnp.isfinite(se).all() & ~(undetermined & ~fit.dropped).any()
    if plan.may_drop != "any":
        is_settled &= ~(lost.any() if plan.may_drop == "none" else is_collinear(fit._replace(dropped=lost)))
    if item[2] is None:
        figures = {"coef": jnp.where(lost, jnp.nan, coef), "loss": solution.loss, "df_resid": fit.df_resid}
        figures |= plan.statistics(fit, rows) if plan.statistics else {}
    return figures | {"se": jnp.where(fit.dropped, jnp.nan, se), "df": covariance.df, "settled": is_settled}


@jitted
def fit_group(item: tuple[GroupRows, Array, Own], estimator: Estimator, plan: Plan) -> dict[str, Array]:
    """Its outcomes share one design."""
    group, own = item[0].only(item[1]), item[2]
    items, (n, outcomes) = (group.Y.T, own.starts, own.known), group.Y.shape
    shared = (group, estimator, estimator.prepare(group.X, group.weights), own.lags, plan)
    if outcomes == 1:
        one = _one_outcome(jax.tree.map(lambda leaf: leaf[0], items), *shared)
        return jax.tree.map(lambda leaf: leaf[None], one)
    size = sum(leaf.size for leaf in jax.tree.leaves(group.X)) + n
    starts, p = (1, size // n) if own.starts is None else own.starts.shape[1:]
    work = starts * factorization_work(n, p) if estimator.searches or len(group.clusters) == 2 else 1
    return batch_map(_one_outcome, items, *shared, chunk=chunk_size(size, lapack_work=work))
