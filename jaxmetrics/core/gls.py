"""Generalised least squares: whiten, then the one least-squares solver."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxmetrics._arguments import namespace, reject, shaped
from jaxmetrics._execution import in_transformation
from jaxmetrics._precision import full_precision
from jaxmetrics.core._data import Data, checked_linear_data
from jaxmetrics.core._fitting import conclude
from jaxmetrics.core._regression import Regression, regress
from jaxmetrics.core.errors.known import prepare
from jaxmetrics.core.errors.structure import ErrorStructure
from jaxmetrics.core.solution import Solution, invalidate, status_of
from jaxmetrics.solvers.batching import batch_map, chunk_size, factorization_work
from jaxmetrics.solvers.implicit import found, implicit_root
from jaxmetrics.solvers.stages import choose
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
    regression: Regression


def whitened(errors: ErrorStructure, array: Any) -> Any:
    """Of a vector or a matrix."""
    columns = array.reshape(len(array), -1)
    result = errors.whiten(columns)
    if np.shape(result) != columns.shape:
        raise ValueError(f"whiten must keep its argument's shape, {columns.shape}; got {np.shape(result)}")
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


@jax.jit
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


def solve_feasible(X: Any, y: Any, errors: ErrorStructure, limit: Any) -> tuple[FeasibleSolution, Regression]:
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
        except (
            ValueError
        ):  # a rho past one keeps its last value, since losing those draws would narrow the rest
            outcome = whitened(errors, y)
        fit, regression = regress(whitened(errors, X), outcome, weights * multipliers, multipliers)
        moved, coef = regression.X @ (fit.coef - coef), fit.coef
        if not errors.iterate or regression.weights @ moved**2 <= 1e-4 * regression.rss / len(y):
            return np.where(fit.accurate, coef, np.nan), regression.dropped
    raise ValueError("the draw did not converge")


def _gls(y: Any, X: Any, errors: ErrorStructure) -> Solution:
    return solve_known(X, y, errors).solution


def _fgls(y: Any, X: Any, errors: ErrorStructure, limit: Any) -> Solution:
    return solve_feasible(X, y, errors, limit)[0]


_COMPILED = {function: jax.jit(function) for function in (_gls, _fgls)}


def _fit_each(function: Any, data: Data, *shared: Any) -> Any:
    xp = namespace(data.x, data.y)
    X, y = xp.asarray(data.x, data.dtype), xp.asarray(data.y, data.dtype)
    if not data.batched:
        return function(y, X, *shared)
    return batch_map(
        _COMPILED[function], y, X, *shared, chunk=chunk_size(X.size, lapack_work=factorization_work(*X.shape))
    )


@full_precision("X", "y", compiles=False)
def gls(X: ArrayLike, y: ArrayLike, omega: Any) -> Solution:
    """Minimise `(y - X b)' inv(Omega) (y - X b)`.

    Args:
        X: `(n, p)`, used as given.
        y: `(n,)` or `(B, n)`.
        omega: An `(n, n)` matrix, `n` variances, or an error structure with its parameters set.

    >>> gls([[1], [1]], [0, 5], [1, 4]).coef.round(12)
    array([1.])
    """
    data = checked_linear_data(X, y, None, needs_more_rows=True)
    errors = prepare(omega, len(data.x))
    if data.batched and not in_transformation():
        whitened(errors, np.zeros(len(data.x)))  # a batch cannot raise, and its Omega is shared
    return conclude(_fit_each(_gls, data, errors), data)


@full_precision("X", "y", compiles=False)
def fgls(
    X: ArrayLike, y: ArrayLike, errors: ErrorStructure, *, max_iterations: int = MAX_ITERATIONS
) -> FeasibleSolution:
    """GLS with the parameters of `errors` estimated from the residuals, starting from those of OLS.

    Args:
        X: `(n, p)`, used as given.
        y: `(n,)` or `(B, n)`.
        errors: An error structure. Its `iterate` says whether to repeat the two steps until they agree.
        max_iterations: The most repeats.

    Returns:
        A `Solution` that also has `parameters`. `errors.given(parameters)` is the estimated `omega`.

    >>> from jaxmetrics.core import Heteroskedastic
    >>> fit = fgls([[1]] * 4, [-1, 1, 2, 6], Heteroskedastic(group=["a", "a", "b", "b"]))
    >>> fit.parameters["variances"].round(12), fit.coef.round(4)
    (array([5., 8.]), array([1.5385]))
    """
    data = checked_linear_data(X, y, None, needs_more_rows=True)
    limit = shaped("max_iterations", max_iterations, ())
    return conclude(_fit_each(_fgls, data, prepare(checked_structure(errors), len(data.x)), limit), data)


def checked_structure(errors: Any) -> ErrorStructure:
    if not isinstance(errors, ErrorStructure):
        raise TypeError(
            f"errors must be a structure such as AR(1); got {type(errors).__name__}. A matrix goes to gls"
        )
    return errors
