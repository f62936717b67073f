"""Nonlinear least squares from many starts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmetrics._arguments import namespace
from jaxmetrics._precision import full_precision
from jaxmetrics.core._fitting import Estimator, conclude, fit_batch
from jaxmetrics.core._parameters import checked_starts, split_start, spread
from jaxmetrics.core._stopping import Stopping
from jaxmetrics.core.nls import (
    Model,
    checked_data,
    fit_nonlinear,
    fits_per_chunk,
    no_design,
    pose,
    refuse_invalid_start,
)
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.batching import batch_map


@jax.jit
def _from_start(start: Any, x: Any, y: Array, weights: Array, model: Model, held: Any) -> Solution:
    model = model._replace(start=start)
    if held is not None and model.bounds is not None:
        lower, upper = (jax.tree.map(jnp.where, held, start, limit) for limit in model.bounds)
        model = model._replace(bounds=(lower, upper))
    return fit_nonlinear(None, x, y, weights, model)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MultistartSolution(Solution):
    """The best of several fits.

    Attributes:
        reached: How many starts converged to its loss, within a millionth.
        each: The `Solution` from each start, along an axis after that of a batch of outcomes.
    """

    reached: Any
    each: Solution


def best_of_starts(_: None, x: Any, y: Array, weights: Array, options: tuple[Any, Model, Any]) -> Solution:
    starts, model, held = options
    each = batch_map(_from_start, starts, x, y, weights, model, held, chunk=fits_per_chunk(y, model))
    xp = namespace(each.loss)
    losses = xp.where(xp.isnan(each.loss), xp.inf, each.loss)
    y, weights = xp.asarray(y), xp.asarray(weights)
    eps = xp.finfo(y.dtype).eps
    tied = each.converged & (
        losses <= losses.min() * (1 + max(1e-6, 100 * eps)) + 1e4 * eps**2 * (weights * y) @ y
    )
    best = xp.where(tied.any(), tied.argmax(), losses.argmin())
    return MultistartSolution(
        **vars(jax.tree.map(lambda leaf: leaf[best], each)), reached=tied.sum(), each=each
    )


@full_precision("x", "y")
def nls_multistart(
    mean: Callable[[Any, Any], Array],
    starts: Any,
    x: Any,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    bounds: tuple[Any, Any] | None = None,
    hold: Any = None,
    tol: float | None = None,
    max_steps: int | None = None,
    max_iterations: int | None = None,
    row_wise: bool = False,
) -> Any:
    """`nls` from many starts as one batch. It returns the best fit, with `reached` and `each`.

    Every leaf of `starts` has a leading axis. Of fits with the same loss, the first is kept. `hold`, laid out
    like a bound, is true for parameters that stay at each start's value, which profiles the loss over them.

    >>> import numpy as np
    >>> x = np.linspace(0, 6, 50)
    >>> fit = nls_multistart(lambda w, x: jnp.sin(w * x), np.array([0.5, 2.9, 3.1, 6]), x, np.sin(3 * x))
    >>> float(fit.coef.round(8)), int(fit.reached)
    (3.0, 2)
    """
    starts, join = split_start(starts)
    starts, first = checked_starts(starts, checked_data(x, y, weights).dtype)
    limits = (None, None) if bounds is None and hold is not None else bounds
    stopping = Stopping.of(tol, max_steps, max_iterations)
    data, model, invalid = pose(mean, join(first), x, y, weights, limits, stopping, row_wise)
    held = None if hold is None else spread(hold, model.start, 0)
    solution = fit_batch(Estimator(no_design, best_of_starts), data, (starts, model, held), chunk=1)
    refuse_invalid_start(solution, data.x)
    return conclude(solution, data, invalid)
