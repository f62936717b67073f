"""Nonlinear least squares from many starts."""

from collections.abc import Callable
from typing import cast

from jax import Array
from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.functions.inputs import checked_data, refuse_invalid_start
from jaxmetrics.estimators.multistart import Multistart, MultistartSolution
from jaxmetrics.estimators.nls import trace_model
from jaxmetrics.estimators.parameters import checked_starts, split_start, spread
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.inference.request import Clusters, requested
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.types import PyTree


@full_precision("x", "y")
def nls_multistart(
    mean: Callable[[PyTree, PyTree], Array],
    starts: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bounds: tuple[PyTree, PyTree] | None = None,
    hold: PyTree = None,
    tol: float | None = None,
    max_steps: int | None = None,
    max_iterations: int | None = None,
    row_wise: bool = False,
    vcov: str | None = None,
    cluster: Clusters = None,
    lags: int | None = None,
    time: ArrayLike | None = None,
) -> MultistartSolution:
    """`nls` from many starts as one batch. It returns the best fit, with `reached` and `each`.

    Every leaf of `starts` has a leading axis. Of fits with the same loss, the first is kept. `hold`, laid out
    like a bound, is true for parameters that stay at each start's value, which profiles the loss over them.

    >>> import jax.numpy as jnp, numpy as np
    >>> x = np.linspace(0, 6, 50)
    >>> fit = nls_multistart(lambda w, x: jnp.sin(w * x), np.array([0.5, 2.9, 3.1, 6]), x, np.sin(3 * x))
    >>> float(fit.coef.round(8)), int(fit.reached)
    (3.0, 2)
    """
    starts, join = split_start(starts)
    starts, first = checked_starts(starts, checked_data(x, y, weights).dtype)
    limits = (None, None) if bounds is None and hold is not None else bounds
    stopping = Stopping.of(tol, max_steps, max_iterations)
    data, model, invalid = trace_model(mean, join(first), x, y, weights, limits, stopping, row_wise)
    held = None if hold is None else spread(hold, model.start, 0)
    solution = fit_batch(Multistart(model, starts, held), data, requested(data, vcov, cluster, lags, time))
    refuse_invalid_start(solution, data.x)
    return cast(MultistartSolution, conclude(solution, data, invalid))
