"""Least squares with its standard errors on one padded group of rows, for `map_groups`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmetrics.core._groups import Groups
from jaxmetrics.core._regression import Regression
from jaxmetrics.core.multistart import best_of_starts
from jaxmetrics.core.nls import Model, fit_nonlinear
from jaxmetrics.inference.sandwich import sandwich
from jaxmetrics.solvers.batching import batch_map, chunk_size, factorization_work
from jaxmetrics.solvers.least_squares import factorize, solve_least_squares
from jaxmetrics.solvers.rank import Factor


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    kind: str
    has_intercept: bool = False
    has_precedence: bool = False
    """Whether a group with collinear columns must be fitted alone, to choose among them."""


class Rows(NamedTuple):
    X: Any
    Y: Any
    """A column per outcome."""
    weights: Any
    counts: Any
    clusters: tuple[Any, ...] = ()
    """Numbered from zero within each group."""
    periods: Any = None

    def only(self, real: Array) -> "Rows":
        return self._replace(weights=self.weights * real, counts=self.counts * real)


def _figures(fit: Regression, rows: Rows, lags: Any, plan: Plan) -> dict[str, Array]:
    clusters = [Groups(codes, len(codes)) for codes in rows.clusters]
    covariance = sandwich(fit, plan.kind, clusters, rows.periods, lags)
    se = covariance.standard_errors()
    return {
        "se": jnp.where(fit.dropped, jnp.nan, se),
        "df": covariance.df,
        "loss": fit.rss,
        "df_resid": fit.df_resid,
        "sigma": jnp.sqrt(fit.rss / fit.df_resid),
        "settled": jnp.isfinite(se).all() & jnp.isfinite(lags),
    }


def _over_outcomes(function: Any, work: int, items: Any, rows: Rows, *shared: Any) -> dict[str, Array]:
    if rows.Y.shape[1] > 1:
        return batch_map(
            function, items, rows, *shared, chunk=chunk_size(rows.X.size + len(rows.X), lapack_work=work)
        )
    one = function(jax.tree.map(lambda leaf: leaf[0], items), rows, *shared)
    return jax.tree.map(lambda leaf: leaf[None], one)


def is_collinear(fit: Regression) -> Any:
    """Whether it dropped a column that is not empty."""
    return (fit.dropped & (fit.weights @ abs(fit.X) > 0)).any()


def _linear_outcome(y: Array, rows: Rows, factor: Factor, lags: Any, plan: Plan) -> Any:
    X, weights = rows.X, rows.weights
    solution = solve_least_squares(factor, X, y, weights)
    fit = Regression(X, y - X @ solution.coef, weights, rows.counts, factor.basis, factor.dropped)
    figures = _figures(fit.with_noise(factor.lengths, solution.coef, y), rows, lags, plan)
    centred = True if plan.has_intercept else fit.spans(jnp.ones((len(y), 1)))[0]
    shifted = y - y[0]
    total = weights @ jnp.where(centred, shifted - weights @ shifted / weights.sum(), y) ** 2
    r2 = jnp.where(total > 0, jnp.maximum(1 - fit.rss / total, 0), jnp.nan)
    return figures | {
        "coef": jnp.where(factor.dropped, jnp.nan, solution.coef),
        "r2": r2,
        "adj_r2": 1 - (1 - r2) * (fit.nobs - centred) / fit.df_resid,
        "settled": figures["settled"]
        & solution.accurate
        & (~is_collinear(fit) if plan.has_precedence else True),
    }


@jax.jit
def linear(item: tuple[Rows, Array, Any], plan: Plan) -> dict[str, Array]:
    """The outcomes share one factorisation."""
    rows, lags = item[0].only(item[1]), item[2]
    factor = factorize(rows.X, rows.weights)
    work = factorization_work(0, rows.X.shape[1]) if len(rows.clusters) == 2 else 1
    return _over_outcomes(_linear_outcome, work, rows.Y.T, rows, factor, lags, plan)


def _nonlinear_outcome(item: tuple[Array, Array], rows: Rows, model: Model, lags: Any, plan: Plan) -> Any:
    (y, starts), X, weights = item, rows.X, rows.weights
    if len(starts) == 1:
        solution = fit_nonlinear(None, X, y, weights, model._replace(start=starts[0]))
    else:
        solution = best_of_starts(None, X, y, weights, (starts, model, None))
    coef = solution.coef
    held = (
        jnp.zeros(len(coef), bool) if model.bounds is None else (coef[None] == jnp.stack(model.bounds)).any(0)
    )
    fitted, jacobian = model.program.with_jacobian(model.constants, coef, X)
    jacobian = jnp.where(held[None], 0, jacobian)
    factor, resid = factorize(jacobian, weights), y - fitted
    fit = Regression(jacobian, resid, weights, rows.counts, factor.basis, factor.dropped)
    figures = _figures(fit.with_noise(factor.lengths, coef * ~held, y), rows, lags, plan)
    identified = solution.converged & (factor.dropped == held).all()
    return figures | {"coef": coef, "settled": figures["settled"] & identified}


@jax.jit
def nonlinear(item: tuple[Rows, Array, Any], model: Model, plan: Plan) -> dict[str, Array]:
    """The group's own part is its lags and its `(outcomes, starts, p)` starts."""
    rows, (lags, starts) = item[0].only(item[1]), item[2]
    work = starts.shape[1] * factorization_work(len(rows.X), starts.shape[2])
    return _over_outcomes(_nonlinear_outcome, work, (rows.Y.T, starts), rows, model, lags, plan)
