"""The objectives that the estimators minimise, as pure functions of one fit.

Each works under `jax.jit`, `vmap` and `grad`. A row of weight zero adds nothing, even if it holds a NaN.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmetrics.runtime.arguments import namespace, real_array, shaped
from jaxmetrics.runtime.precision import full_precision, working_dtype

__all__ = ["check", "expectile", "huber", "logit", "nlls", "penalized", "poisson", "weighted_sse"]


def sum_of_squares(resid: Any, weights: Any) -> Any:
    return (weights * resid**2).sum()


def sum_of_checks(resid: Any, tau: Any, weights: Any) -> Any:
    return (weights * (resid * (tau - (resid < 0)))).sum()


def checks_of_columns(resid: np.ndarray, taus: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`sum_of_checks` for each column of a matrix, in the passes that NumPy takes fastest."""
    sizes = np.abs(resid)
    return (taus * (weights @ (sizes + resid)) + (1 - taus) * (weights @ (sizes - resid))) / 2


def poisson_rows(index: Any, y: Any) -> Any:
    return namespace(index).exp(index) - y * index


def logit_rows(index: Any, y: Any) -> Any:
    return namespace(index).logaddexp(0, index) - y * index


def huber_rows(resid: Any, limit: Any) -> Any:
    sizes = abs(resid)
    return namespace(resid, limit).where(sizes <= limit, resid**2 / 2, limit * (sizes - limit / 2))


def asymmetry(resid: Any, tau: Any) -> Any:
    return abs(tau - (resid < 0))


def expectile_rows(resid: Any, tau: Any) -> Any:
    return asymmetry(resid, tau) * resid**2


def penalty(coef: Array, l1: ArrayLike, l2: ArrayLike) -> Array:
    # Written with the sign so that a zero coefficient has derivative zero.
    return (coef * (l1 * namespace(coef).sign(coef) + l2 * coef / 2)).sum(-1)


def _rows(mean: Callable[[Any], Any], x: Any, y: ArrayLike, weights: Any) -> tuple[Any, Any, Any]:
    """The fitted values, the outcome and the weights."""
    outcome, x = shaped("y", y, ("n",)), jax.tree.map(lambda leaf: real_array("x", leaf), x)
    n, dtype = len(outcome), working_dtype(outcome)
    w = np.ones(n, dtype) if weights is None else shaped("weights", weights, (n,)).astype(dtype)

    def clean(leaf: Any) -> Any:
        """Masking afterwards would leave a NaN in the gradient, so a used row stands in for the value."""
        if weights is None or leaf.shape[:1] != (n,):
            return leaf
        xp, unused = namespace(leaf, w), (w == 0).reshape(n, *[1] * (leaf.ndim - 1))
        return xp.where(unused & ~xp.isfinite(leaf), xp.asarray(leaf)[xp.argmax(w)][None], leaf)

    fitted = shaped("the mean", mean(jax.tree.map(clean, x)), (n,), (), because=", like y")
    return clean(namespace(fitted).broadcast_to(fitted, (n,))), clean(outcome.astype(dtype)), w


def _linear_rows(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, offset: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    design = shaped("X", X, ("n", "p"))
    b = shaped("coef", coef, design.shape[1:], because=", an entry per column of X")
    outcome = shaped("y", y, design.shape[:1], because=", an entry per row of X")
    shift, dtype = (
        shaped("offset", 0 if offset is None else offset, outcome.shape, ()),
        working_dtype(design, b),
    )

    def index(x: tuple[Array, Array]) -> Array:
        return namespace(x[0]).asarray(x[0], dtype) @ b.astype(dtype) + x[1].astype(dtype)

    return _rows(index, (design, shift), outcome, weights)


def _linear_residuals(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array]:
    fitted, outcome, w = _linear_rows(coef, X, y, weights)
    return outcome - fitted, w


@full_precision("X", "y")
def weighted_sse(coef: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """`sum w u^2`, where `u = y - X coef`.

    >>> float(weighted_sse([1.0], [[1.0], [2.0]], [2.0, 0.0], weights=[1.0, 0.5]))
    3.0
    """
    return sum_of_squares(*_linear_residuals(coef, X, y, weights))


@full_precision("x", "y")
def nlls(
    params: Any, mean: Callable[[Any, Any], Array], x: Any, y: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """`sum w (y - mean(params, x))^2`.

    >>> import numpy as np
    >>> float(nlls({"power": 2.0}, lambda b, x: x ** b["power"], np.array([1.0, 3.0]), [1.0, 7.0]))
    4.0
    """
    params = jax.tree.map(lambda leaf: jnp.asarray(real_array("params", leaf)), params)
    fitted, outcome, w = _rows(lambda rows: mean(params, jax.tree.map(jnp.asarray, rows)), x, y, weights)
    return sum_of_squares(outcome - fitted, w)


@full_precision("X", "y")
def penalized(
    coef: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike,
    l1_ratio: ArrayLike,
    weights: ArrayLike | None = None,
) -> Array:
    """`sum w u^2 / (2 sum w) + lam sum(l1_ratio |coef| + (1 - l1_ratio) coef^2 / 2)`, where `u = y - X coef`.

    There is no intercept and no standardising here. With `l1_ratio=0` it is half of ridge's objective.

    >>> float(penalized([2.0], [[1.0], [1.0]], [1.0, 3.0], lam=0.25, l1_ratio=1.0))
    1.0
    """
    resid, w = _linear_residuals(coef, X, y, weights)
    strength, share = shaped("lam", lam, ()), shaped("l1_ratio", l1_ratio, ())
    l1, l2 = strength * share, strength * (1 - share)
    return sum_of_squares(resid, w) / (2 * w.sum()) + penalty(
        real_array("coef", coef).astype(resid.dtype), l1, l2
    )


@full_precision("X", "y")
def check(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, tau: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """`sum w u (tau - 1{u < 0})`, where `u = y - X coef`.

    >>> float(check([0.0], [[1.0], [1.0]], [4.0, -1.0], tau=0.25))
    1.75
    """
    resid, w = _linear_residuals(coef, X, y, weights)
    return sum_of_checks(resid, shaped("tau", tau, ()).astype(resid.dtype), w)


@full_precision("X", "y")
def poisson(
    coef: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """`sum w (exp(z) - y z)`, where `z = X coef + offset`: minus the log-likelihood, less a constant.

    >>> float(poisson([0.0], [[1.0], [1.0]], [0.0, 3.0]))
    2.0
    """
    index, outcome, w = _linear_rows(coef, X, y, weights, offset)
    return w @ poisson_rows(index, outcome)


@full_precision("X", "y")
def logit(
    coef: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """`sum w (log(1 + exp(z)) - y z)`, where `z = X coef + offset`: minus the log-likelihood.

    >>> round(float(logit([0.0], [[1.0]], [1.0])), 4)
    0.6931
    """
    index, outcome, w = _linear_rows(coef, X, y, weights, offset)
    return w @ logit_rows(index, outcome)


@full_precision("X", "y")
def huber(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, limit: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """`sum w rho(u)`, where `rho` is `u^2 / 2` up to `|u| = limit`, and goes on in a straight line.

    >>> float(huber([0.0], [[1.0], [1.0]], [1.0, -4.0], limit=2.0))
    6.5
    """
    resid, w = _linear_residuals(coef, X, y, weights)
    return w @ huber_rows(resid, shaped("limit", limit, ()).astype(resid.dtype))


@full_precision("X", "y")
def expectile(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, tau: ArrayLike, weights: ArrayLike | None = None
) -> Array:
    """`sum w |tau - 1{u < 0}| u^2`, where `u = y - X coef`.

    >>> float(expectile([0.0], [[1.0], [1.0]], [4.0, -2.0], tau=0.25))
    7.0
    """
    resid, w = _linear_residuals(coef, X, y, weights)
    return w @ expectile_rows(resid, shaped("tau", tau, ()).astype(resid.dtype))
