"""Any smooth loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.functions.inputs import checked_data, refuse_invalid_start, trace_on
from jaxmetrics.estimators.functions.program import Traced
from jaxmetrics.estimators.functions.tracing import trace_function
from jaxmetrics.estimators.parameters import checked_bounds, checked_start, split_start
from jaxmetrics.estimators.smooth.index import Regressors
from jaxmetrics.estimators.smooth.own import AnyLoss, LossOfIndex, through_index
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers import gauss_newton, newton


@full_precision("x", "y")
def minimize(
    loss: Callable[[PyTree, PyTree, jax.Array], jax.Array],
    start: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bounds: tuple[PyTree, PyTree] | None = None,
    likelihood: bool = False,
    tol: float | None = None,
    max_steps: int | None = None,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> Solution:
    """Minimise `sum w loss(params, x, y)` by Newton's method, from `start`.

    Args:
        loss: A `jax.numpy` function with a continuous slope, which returns a value per row. If it uses a
            vector of parameters only in `X @ params`, with `X` an array of `x`, the fit is faster, and
            collinear columns are dropped as in `ols`.
        start, x, y, weights, bounds: As for `nls`.
        likelihood: Whether the loss is minus a log-likelihood. Only then is there an `"iid"` covariance.
        tol: The `optimality` at which to stop. By default 1.5e-8, or 3.5e-4 in float32.
        max_steps: The most steps to try. By default 500.
        vcov, cluster, lags, time: As for `ols`. `"HC2"` and `"HC3"` need the linear form.

    Returns:
        A `Solution` whose `coef` is shaped like `start`. Where the loss is flat, or falls for ever, the
        status says so and `dropped` marks the parameters.

    >>> import numpy as np
    >>> fit = minimize(lambda m, x, y: jnp.log(m) + y / m, 1.0, None, np.array([1.0, 2.0, 6.0]), vcov="HC1")
    >>> float(fit.coef.round(9)), float(fit.se.round(4))
    (3.0, 1.5275)
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function loss(params, x, y); got {type(loss).__name__}")
    data, (start, join) = checked_data(x, y, weights), split_start(start)
    start, bad_start = checked_start(start, data.dtype)
    limits, bad_bounds = checked_bounds(bounds, start)
    tolerance, steps, bad_stopping = Stopping(tol, max_steps).checked(
        gauss_newton.tolerance(data.dtype), newton.MAX_STEPS, data.dtype
    )
    n, shapes = data.y.shape[-1], [leaf.shape for leaf in jax.tree.leaves(data.x) if leaf.ndim]
    if shapes and not any(n in shape for shape in shapes):
        found = f"got {data.y.shape}, and in x {', '.join(map(str, shapes))}"
        raise InputError(
            f"y must have shape {shapes[0][:1]}, an entry per row of x, or be a batch of such; {found}"
        )

    def checked_loss(params: PyTree, given: tuple[PyTree, jax.Array]) -> jax.Array:
        values = jnp.asarray(loss(join(params), *given))
        if values.shape != (n,) or jnp.iscomplexobj(values):
            raise InputError(
                f"loss(params, x, y) must give a real value for each of the {n} rows, and not their sum; "
                f"got {values.dtype} of shape {values.shape}"
            )
        return values

    one_y = (data.y[0] if data.y.ndim == 2 else data.y).astype(data.dtype)
    data, program, constants = trace_on(
        lambda x: trace_function("loss", checked_loss, start, (x, one_y)), data
    )
    function = Traced(program, constants)
    options = {
        "start": start,
        "bounds": limits,
        "tol": tolerance,
        "max_steps": steps,
        "is_likelihood": bool(likelihood),
    }
    estimator: AnyLoss | LossOfIndex = AnyLoss(function, **options)
    if linear := through_index(function, start, data.x, n):
        estimator, data = LossOfIndex(linear[0], linear[2], **options), data._replace(x=Regressors(linear[1]))
    solution = fit_batch(estimator, data, requested(data, vcov, cluster, lags, time))
    refuse_invalid_start(solution, data.x, "the loss or one of its first two derivatives")
    return conclude(solution, data, bad_start | bad_bounds | bad_stopping)
