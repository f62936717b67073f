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

from jaxmetrics._arguments import namespace, real_array, shaped
from jaxmetrics._precision import full_precision, working_dtype

__all__ = ["check", "nlls", "penalized", "weighted_sse"]


def sum_of_squares(resid: Any, weights: Any) -> Any:
    return (weights * resid**2).sum()


def sum_of_checks(resid: Any, tau: Any, weights: Any) -> Any:
    return (weights * (resid * (tau - (resid < 0)))).sum()


def checks_of_columns(resid: np.ndarray, taus: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`sum_of_checks` for each column of a matrix, in the passes that NumPy takes fastest."""
    sizes = np.abs(resid)
    return (taus * (weights @ (sizes + resid)) + (1 - taus) * (weights @ (sizes - resid))) / 2


def penalty(coef: Array, l1: ArrayLike, l2: ArrayLike) -> Array:
    # Written with the sign so that a zero coefficient has derivative zero.
    return (coef * (l1 * namespace(coef).sign(coef) + l2 * coef / 2)).sum(-1)


def _residuals(mean: Callable[[Any], Any], x: Any, y: ArrayLike, weights: Any) -> tuple[Any, Any]:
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
    return clean(clean(outcome.astype(dtype)) - fitted), w


def _linear_residuals(
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Array]:
    design = shaped("X", X, ("n", "p"))
    b = shaped("coef", coef, design.shape[1:], because=", an entry per column of X")
    outcome = shaped("y", y, design.shape[:1], because=", an entry per row of X")
    dtype = working_dtype(design, b)
    return _residuals(
        lambda rows: namespace(rows).asarray(rows, dtype) @ b.astype(dtype), design, outcome, weights
    )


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
    return sum_of_squares(
        *_residuals(lambda rows: mean(params, jax.tree.map(jnp.asarray, rows)), x, y, weights)
    )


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
