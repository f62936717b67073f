"""A neural network as a nonlinear regression."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics.core.train import choose_optimizer, held_out_rows
from jaxmetrics.data.formulas.columns import numbers
from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.problem import linear_problem
from jaxmetrics.data.types import Column, DataLike
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.nonlinear.mean import NonlinearMean, OnVector
from jaxmetrics.models.nonlinear.network import Scaled, mean_and_starts
from jaxmetrics.models.nonlinear.network_fit import NetworkFit
from jaxmetrics.models.nonlinear.parameters import Parameters
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import PyTree

_DECAY_TIMES_ROWS = 0.02


@copying_options
def neural_net(
    formula: str,
    data: DataLike,
    hidden: int | Sequence[int] = 8,
    *,
    activation: str | Callable[[jax.Array], jax.Array] = "tanh",
    weight_decay: float | None = None,
    holdout: float | Column = 0.2,
    seeds: int = 1,
    seed: int = 0,
    optimizer: Any = None,
    mean: Callable[[Any, Any], Any] | None = None,
    start: PyTree = None,
    weights: Column | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    **training: Any,
) -> NetworkFit:
    """Fit `a0 + a'z + sum g G(c + d'z)`, where `z` is the formula's terms, standardised.

    Args:
        formula: As for `ols`.
        data: A frame.
        hidden: The number of units, or that of each layer.
        activation: `G`: a function, or tanh, sigmoid, relu, softplus, gelu or silu.
        weight_decay: The multiple of the squared weights `c`, `d` and `g` that is added to the standardised
            mean squared error. By default 0.02 over the number of training rows.
        holdout: The share of rows that decide when to stop, or a column that is true for them.
        seeds: How many random starts to train as one batch. The best on the held-out rows is kept.
        seed: For the starts, the held-out rows and the minibatches.
        optimizer: `"gauss-newton"`, `"adam"` or any optax optimiser. By default the size of the job decides.
        mean: In place of the network, your own `mean(params, Z)`, such as a Flax model's `apply`.
        start: Its parameters, or a function that makes them from a JAX key.
        weights: Analytic weights.
        time, unit: As for `ols`.
        training: `patience`, `max_steps` (or `max_iterations`), `batch_size` and `progress`,
            as for `core.train`.
    """
    frame = Frame(data)
    marks = [] if isinstance(holdout, int | float) else [frame.option("holdout", holdout)]
    options = VcovOptions(timeline=declare_time(frame, time, unit))
    problem, design, X = linear_problem(formula, frame, weights, None, options, marks, wide=True)
    sample, first = problem.sample, int(INTERCEPT in design.names)
    if X.shape[1] == first:
        raise InputError("a network needs at least one regressor")
    # Training takes the rows in order of time, so that their order in the data does not matter.
    order = options.timeline.order(sample)
    held_out = held_out_rows(
        numbers("holdout", sample.option("holdout", holdout))[order] if marks else holdout, len(X), seed
    )

    trained = order[~held_out]
    table, shares = np.column_stack([X[:, first:], problem.y])[trained], sample.weights[trained]
    centers = np.average(table, 0, shares)
    sizes = np.where(np.ptp(table, 0) > 0, np.sqrt(np.average((table - centers) ** 2, 0, shares)), 1)
    sizes[:-1][np.ptp(table[:, :-1], 0) == 0] = np.inf  # or the untrained weights of a constant would count
    seed_range = range(seed, seed + checked_count("seeds", seeds, 1))
    function, starts, label = mean_and_starts(hidden, activation, mean, start, len(centers) - 1, seed_range)
    scaled, parameters = Scaled(function, first, centers, sizes), Parameters(starts[0])
    decay = np.full(
        len(parameters.names), _DECAY_TIMES_ROWS / len(table) if weight_decay is None else weight_decay, float
    )
    if mean is None:
        decay[parameters.terms["a0"] + parameters.terms["a"]] = 0

    optimizer = choose_optimizer(optimizer, len(table), len(decay))
    solution = core.train(
        scaled.standard,
        [parameters.unflatten(parameters.flatten(one)) for one in starts],
        scaled.inputs(X[order]),
        (problem.y[order] - centers[-1]) / sizes[-1],
        weights=sample.weights[order],
        optimizer=optimizer,
        weight_decay=parameters.unflatten(decay, whole=False),
        holdout=held_out,
        seed=seed,
        **training,
    )
    coef, on_vector, variance = (
        parameters.flatten(solution.coef),
        OnVector(scaled, parameters, True),
        sizes[-1] ** 2,
    )
    each = solution.each
    runs = {
        "loss": each["loss"] * variance,
        "holdout_mse": each["holdout_loss"] * variance,
        "iterations": each["iterations"],
    }
    method = f"{optimizer if isinstance(optimizer, str) else 'optax'}, {int(solution.iterations)} steps"
    description = (
        ("Mean", f"{label}; {len(coef):,} weights"),
        ("Training", method + (f"; best of {seeds} seeds" if seeds > 1 else "")),
    )
    return NetworkFit(
        problem,
        NonlinearMean(design, sample.columns, on_vector, gradients=False),
        coef,
        on_vector.values(coef, X),
        int(solution.status) in (core.Status.CONVERGED, core.Status.STOPPED_EARLY),
        float(solution.loss * variance),
        float(solution.holdout_loss * variance),
        int(solution.iterations),
        held_out[np.argsort(order)],
        pd.DataFrame(runs, pd.Index(seed_range, name="seed")),
        description,
    )
