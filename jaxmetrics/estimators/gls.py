"""Generalised least squares: whiten, then the one least-squares solver."""

import dataclasses
import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmetrics.estimators.contract import Estimator, Finish, Rows
from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.errors.structure import ErrorStructure
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import linearized, regress
from jaxmetrics.estimators.solution import Solution, invalidate, status_of
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one, reject
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.batching import chunk_size, factorization_work
from jaxmetrics.runtime.control_flow import choose
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import Array, setting
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.status import Status

MAX_ITERATIONS = 1000
_MOST_STEPS_OF_A_DRAW = 50


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FeasibleSolution(Solution):
    """A `Solution` with the error structure's estimated `parameters`, as a dict."""

    parameters: Any


class Whitened(NamedTuple):
    solution: Solution
    regression: Linearization


def whitened(errors: ErrorStructure, array: Any) -> Any:
    """Of a vector or a matrix."""
    columns = array.reshape(len(array), -1)
    result = errors.whiten(columns)
    if np.shape(result) != columns.shape:
        raise InputError(f"whiten must keep its argument's shape, {columns.shape}; got {np.shape(result)}")
    return namespace(array).asarray(result, array.dtype).reshape(array.shape)


def row_weights(errors: ErrorStructure, like: Any) -> Any:
    xp, used = namespace(like), errors.used_rows()
    return xp.ones_like(like) if used is None else xp.asarray(used, like.dtype)


def solve_known(X: Any, y: Any, errors: ErrorStructure) -> Whitened:
    if in_transformation():
        # Selecting keeps the NaN derivatives of a failed fit out of inputs that its batch shares.
        fixed = lax.stop_gradient((X, y, errors))
        X, y, errors = choose(jnp.isfinite(whitened(fixed[2], fixed[1])).all(), (X, y, errors), fixed)
    outcome = whitened(errors, y)
    faulty = reject(~namespace(outcome).isfinite(outcome).all(), lambda: "whitening gave NaN or inf")
    fit, regression = regress(whitened(errors, X), outcome, row_weights(errors, y))
    status = status_of(fit.accurate)
    solution = Solution(fit.coef, None, regression.rss, fit.error, fit.iterations, status, regression.dropped)
    return Whitened(
        invalidate(solution, faulty, Status.INVALID_OMEGA) if in_transformation() else solution, regression
    )


def _update(X: Any, y: Any, errors: ErrorStructure, coef: Any) -> tuple[Whitened, dict[str, Any], Any]:
    """One step of feasible GLS, and how far it moves the fitted values, over the residuals' length."""
    xp, resid = namespace(X, y), y - X @ coef
    parameters = errors.estimate(resid, X)
    result = solve_known(X, y, errors.given(parameters))
    eps = xp.finfo(y.dtype).eps
    length = xp.linalg.norm(resid) + 100 * eps**0.5 * xp.linalg.norm(y) + xp.finfo(y.dtype).tiny
    return result, parameters, xp.linalg.norm(X @ (result.solution.coef - coef)) / length


@jitted
def _traced_update(X: Any, y: Any, errors: ErrorStructure, coef: Any) -> tuple[Whitened, dict[str, Any], Any]:
    return _update(X, y, errors, coef)


def _fixed_point(
    X: Any, y: Any, errors: ErrorStructure, coef: Any, goal: float, limit: Any
) -> tuple[Any, Any]:
    """Coefficients that a step returns unchanged, with the derivative this implies, and the steps taken."""
    fixed = lax.stop_gradient((X, y, errors))

    def step(state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        result, _, move = _traced_update(*fixed, state[1])
        return state[1], result.solution.coef, move, state[3] + 1

    start = (*[lax.stop_gradient(coef)] * 2, jnp.array(jnp.inf, y.dtype), jnp.int32(0))
    coef, _, move, count = found(lax.while_loop(lambda s: (s[2] > goal) & (s[3] < limit), step, start))

    live = choose(jnp.isfinite(move), (X, y, errors), fixed)

    def gap(data: Any, coef: Any) -> Any:
        return coef - _traced_update(*data, coef)[0].solution.coef

    inverse = jnp.linalg.inv(jax.jacfwd(gap, 1)(fixed, coef))
    return implicit_root(
        functools.partial(gap, live), coef, lambda rhs: inverse @ rhs, lambda rhs: rhs @ inverse
    ), count


def solve_feasible(
    X: Any, y: Any, errors: ErrorStructure, limit: Any
) -> tuple[FeasibleSolution, Linearization]:
    """On the host the steps are a plain loop, which compiles nothing."""
    xp, goal = namespace(X, y), float(np.finfo(y.dtype).eps) ** 0.5
    ahead = xp is np and errors.iterate and errors._head_start(X, y, goal, limit - 1)
    coef, count = ahead or (regress(X, y, xp.ones_like(y))[0].coef, 0)
    count += 1
    if in_transformation() and errors.iterate:
        coef, count = _fixed_point(X, y, errors, coef, goal, limit)
    (solution, regression), parameters, move = (_traced_update if in_transformation() else _update)(
        X, y, errors, coef
    )
    while not in_transformation() and errors.iterate and move > goal and count < limit:
        ((solution, regression), parameters, move), count = _update(X, y, errors, solution.coef), count + 1
    fields = vars(solution) | {"iterations": xp.asarray(count, np.int32), "parameters": parameters}
    if errors.iterate:
        status = xp.where(solution.converged, status_of(move <= 2 * goal, count >= limit), solution.status)
        fields |= {"optimality": xp.maximum(move, solution.optimality), "status": status}
    return FeasibleSolution(**fields), regression


@np.errstate(all="ignore")
def reestimate(
    X: np.ndarray, y: np.ndarray, errors: Any, multipliers: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Feasible GLS on a bootstrap draw of the whitened rows: its coefficients, and the columns dropped.

    Iteration begins at `start`, and ends when a step is about a hundredth of a standard error.
    """
    coef, weights = start if errors.iterate else regress(X, y, multipliers)[0].coef, row_weights(errors, y)
    for _ in range(_MOST_STEPS_OF_A_DRAW):
        given = errors.given(errors.estimate(y - X @ coef, X, multipliers))
        try:
            outcome, errors = whitened(given, y), given
        except InputError:
            # A rho past one keeps its last value, since losing those draws would narrow the rest.
            outcome = whitened(errors, y)
        fit, regression = regress(whitened(errors, X), outcome, weights * multipliers, multipliers)
        moved, coef = regression.X @ (fit.coef - coef), fit.coef
        if not errors.iterate or regression.weights @ moved**2 <= 1e-4 * regression.rss / len(y):
            return np.where(fit.accurate, coef, np.nan), regression.dropped
    raise InputError("the draw did not converge")


def scaled(array: Array, weights: Array) -> Array:
    """Weights divide the errors' variances and leave their correlations."""
    xp = namespace(array, weights)
    roots = xp.where(weights > 0, xp.sqrt(nonzero_or_one(weights)), 0)
    return array * (roots[:, None] if array.ndim == 2 else roots)


class Gls(Estimator):
    errors: ErrorStructure
    is_weighted: bool = setting(False)

    def suits_host(self, data: Data) -> bool:
        return not data.batched

    def numpy_seconds(self, data: Data) -> float:
        """In NumPy a fit whose Omega is invalid would raise, where a batch must give a status."""
        return np.inf

    def chunk(self, data: Data) -> int:
        return chunk_size(data.size, lapack_work=factorization_work(*data.x.shape))

    def _scaled(self, rows: Rows) -> tuple[Array, Array]:
        X, y = namespace(*rows).asarray(rows.x, rows.y.dtype), rows.y
        return (scaled(X, rows.weights), scaled(y, rows.weights)) if self.is_weighted else (X, y)

    def _solve(self, X: Array, y: Array) -> Solution:
        return solve_known(X, y, self.errors).solution

    def fit(self, design: None, rows: Rows) -> Solution:
        return self._solve(*self._scaled(rows))

    def linearize(self, design: None, coef: Array, rows: Rows) -> Linearization:
        X, y = (whitened(self.errors, array) for array in self._scaled(rows))
        used = row_weights(self.errors, y) * (rows.weights > 0)
        return linearized(factorize(X, used), coef, X, X @ coef, Rows(X, y, used))


class FeasibleGls(Gls):
    limit: Array | int = MAX_ITERATIONS

    def _solve(self, X: Array, y: Array) -> Solution:
        return solve_feasible(X, y, self.errors, self.limit)[0]

    def complete(self, design: None, rows: Rows, finish: Finish | None) -> Solution:
        solution = cast(FeasibleSolution, self.fit(design, rows))
        known = Gls(self.errors.given(solution.parameters), self.is_weighted)
        return solution if finish is None else finish(known, design, solution, rows)


def checked_structure(errors: Any) -> ErrorStructure:
    if not isinstance(errors, ErrorStructure):
        raise TypeError(
            f"errors must be a structure such as AR(1); got {type(errors).__name__}. A matrix goes to gls"
        )
    return errors
