"""Nonlinear least squares."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.functions.inputs import refuse_invalid_start
from jaxmetrics.estimators.nls import Nls, fit_share, trace_model
from jaxmetrics.estimators.shards import shards_of
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.types import PyTree


@full_precision("x", "y")
def nls(
    mean: Callable[[PyTree, PyTree], Array],
    start: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bounds: tuple[PyTree, PyTree] | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    max_iterations: int | None = None,
    row_wise: bool = False,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w (y - mean(params, x))^2` by damped Gauss-Newton, from `start`.

    Args:
        mean: A `jax.numpy` function `mean(params, x)` that returns `(n,)`.
        start: The first parameters, as any pytree. A batch shares them; `vmap` gives each fit its own.
        x: Any pytree of arrays.
        y: `(n,)` or `(B, n)`.
        weights: `(n,)` or `(B, n)`, zero or more.
        bounds: `(lower, upper)`, each a number, `None`, or shaped like `start`; a dict may omit keys. Equal
            limits fix a parameter.
        tol: The `optimality` at which to stop. By default 1.5e-8, or 3.5e-4 in float32.
        max_steps, max_iterations: Two names for the most steps to try. By default 10,000.
        row_wise: A promise that each row's mean depends on that row of `x` alone. Large data is then taken
            in blocks that fit the cache, which is faster, and rows that are sharded stay on their devices.
        vcov, cluster, lags, time: As for `ols`. A parameter at a bound is taken as known.

    Returns:
        A `Solution` whose `coef` is shaped like `start`. Its `optimality` is the share of the residuals'
        length that the Jacobian's columns explain.

    >>> import jax.numpy as jnp, numpy as np
    >>> x = np.arange(5.0)
    >>> fit = nls(lambda b, x: b["a"] * jnp.exp(b["k"] * x), {"a": 1, "k": 0}, x, 3 * np.exp(-x / 2))
    >>> {name: round(float(value), 8) for name, value in fit.coef.items()}
    {'a': 3.0, 'k': -0.5}
    """
    stopping = Stopping.of(tol, max_steps, max_iterations)
    if row_wise and vcov is None and cluster is None and (shards := shards_of(x, y, weights)):
        own = jax.tree.map(lambda leaf: np.ones((shards.rows, *leaf.shape[1:]), leaf.dtype), (x, y))
        data, model, invalid = trace_model(mean, start, own[0], own[1], None, bounds, stopping, row_wise)
        solution = shards.run(fit_share, (x, y, weights), (model, jax.tree.map(lambda a: a[0], data.x)))
    else:
        data, model, invalid = trace_model(mean, start, x, y, weights, bounds, stopping, row_wise)
        solution = fit_batch(Nls(model), data, requested(data, vcov, cluster, lags, time))
    refuse_invalid_start(solution, data.x)
    return conclude(solution, data, invalid)
