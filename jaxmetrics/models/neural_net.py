"""A neural network as a nonlinear regression."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics._arguments import checked_count
from jaxmetrics.core.train import choose_optimizer, held_out_rows
from jaxmetrics.models.design import INTERCEPT
from jaxmetrics.models.fit import Fit
from jaxmetrics.models.frames import Frame, numbers
from jaxmetrics.models.nonlinear_mean import NonlinearMean, OnVector
from jaxmetrics.models.parameters import Parameters
from jaxmetrics.models.problem import linear_problem
from jaxmetrics.models.vcov import VcovOptions
from jaxmetrics.report.figures import Figure, readable, share
from jaxmetrics.report.table import Cell

_ACTIVATIONS = ("tanh", "sigmoid", "relu", "softplus", "gelu", "silu")
_DECAY_TIMES_ROWS = 0.02


@dataclasses.dataclass(frozen=True)
class _Network:
    """`a0 + a'z + g'G(c + D'z)`, with a `G(c + D'.)` for each layer."""

    widths: tuple[int, ...]
    activation: Any

    def __call__(self, params: Any, Z: Any) -> Any:
        hidden, activation = (
            Z,
            getattr(jax.nn, self.activation) if isinstance(self.activation, str) else self.activation,
        )
        for layer in params["layers"]:
            hidden = activation(hidden @ layer["d"] + layer["c"][None])
        return params["a0"] + Z @ params["a"] + hidden @ params["g"]

    def initial(self, inputs: int, rng: np.random.Generator) -> dict[str, Any]:
        shapes = itertools.pairwise((inputs, *self.widths))
        layers = [
            {"c": rng.normal(size=out) / 2, "d": rng.normal(size=(size, out)) / size**0.5}
            for size, out in shapes
        ]
        return {
            "a0": 0.0,
            "a": np.zeros(inputs),
            "g": rng.normal(size=self.widths[-1]) / self.widths[-1],
            "layers": layers,
        }


@dataclasses.dataclass(frozen=True)
class _Scaled:
    """A mean on standardised inputs and outcome, in the user's units. `first` skips the design's constant."""

    mean: Callable[[Any, Any], Any]
    first: int
    centers: np.ndarray
    sizes: np.ndarray

    def inputs(self, X: Any) -> Any:
        return (X[:, self.first :] - self.centers[None, :-1]) / self.sizes[None, :-1]

    def standard(self, params: Any, Z: Any) -> Any:
        return jnp.reshape(self.mean(params, Z), len(Z))

    def __call__(self, params: Any, X: Any) -> Any:
        return self.centers[-1] + self.sizes[-1] * self.standard(params, self.inputs(X))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(Fit):
    """A `Fit` for prediction. `converged` says that training ended by its own rule, within `max_iterations`.

    Attributes:
        loss: The weighted mean squared error on the training rows.
        holdout_mse: The same on the held-out rows. They chose the step and the seed, so it flatters a little.
        iterations: The steps or epochs of the run that was kept.
    """

    _mean: NonlinearMean
    loss: float
    holdout_mse: float
    iterations: int
    _held_out: np.ndarray
    _runs: pd.DataFrame
    _description: tuple[tuple[str, str], ...]

    _without_errors = (
        "a network's weights are not identified, so it has no standard errors, tests or intervals"
    )

    @property
    def params(self) -> Any:
        """The weights, which act on the standardised inputs and outcome."""
        return self._mean.function.parameters.unflatten(self._coef.copy())

    @property
    def held_out(self) -> pd.Series:
        return pd.Series(self._held_out, self._problem.sample.index, name="held_out", copy=True)

    @property
    def runs(self) -> pd.DataFrame:
        """Each seed's `loss`, `holdout_mse` and `iterations`."""
        return self._runs.copy()

    @property
    def holdout_r2(self) -> float:
        y, weights = self._problem.y[self._held_out], self._problem.sample.weights[self._held_out]
        if len(y) < 2 or not np.ptp(y):
            return np.nan
        return float(
            1 - self.holdout_mse / np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        )

    def _method(self) -> str:
        return "Network"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [*super()._facts(), *self._description, ("Training MSE", readable(self.loss))]
        if self._held_out.any():
            rows = f"{self._held_out.sum():,} rows, R-squared {share(self.holdout_r2) or 'undefined'}"
            facts.append(("Held-out MSE", f"{readable(self.holdout_mse)} ({rows})"))
        return facts

    def _statistics(self) -> dict[str, Cell]:
        return super()._statistics() | {"Held-out MSE": Figure(readable(self.holdout_mse))}

    def _shown(self, level: float = 0.95) -> pd.DataFrame:
        """Average marginal effects take the place of the weights."""
        effects = self.slopes().estimate
        return pd.DataFrame(self._inference(effects.to_numpy(), None, level), effects.index)

    def _notes(self) -> list[str]:
        return ["The estimates are average marginal effects.", *super()._notes()]


def _starts(
    hidden: Any, activation: Any, mean: Any, start: Any, inputs: int, seeds: range
) -> tuple[Any, list[Any], str]:
    """The mean, a start for each seed, and a description."""
    if (mean is None) != (start is None):
        raise ValueError("your own mean(params, Z) needs start: its parameters, or a function of a JAX key")
    if mean is not None:
        is_maker = jax.tree_util.all_leaves([start]) and callable(start)
        starts = [start(jax.random.key(seed)) if is_maker else start for seed in seeds]
        return mean, starts, getattr(mean, "__name__", type(mean).__name__)
    if not callable(activation) and activation not in _ACTIVATIONS:
        raise ValueError(
            f"activation must be a function or one of {', '.join(_ACTIVATIONS)}; got {activation!r}"
        )
    widths = tuple(
        checked_count("hidden", width, 1)
        for width in (hidden if np.ndim(hidden) and len(hidden) else [hidden])
    )
    network = _Network(widths, activation)
    kind = getattr(activation, "__name__", activation)
    label = f"linear part and {' then '.join(map(str, widths))} {kind} units"
    return network, [network.initial(inputs, np.random.default_rng(seed)) for seed in seeds], label


def neural_net(
    formula: str,
    data: Any,
    hidden: int | Sequence[int] = 8,
    *,
    activation: Any = "tanh",
    weight_decay: float | None = None,
    holdout: Any = 0.2,
    seeds: int = 1,
    seed: int = 0,
    optimizer: Any = None,
    mean: Callable[[Any, Any], Any] | None = None,
    start: Any = None,
    weights: Any = None,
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
        training: `patience`, `max_iterations`, `batch_size` and `progress`, as for `core.train`.
    """
    frame = Frame(data)
    marks = [] if isinstance(holdout, int | float) else [frame.option("holdout", holdout)]
    problem, design, X = linear_problem(formula, frame, weights, None, VcovOptions(), marks, wide=True)
    sample, first = problem.sample, int(INTERCEPT in design.names)
    if X.shape[1] == first:
        raise ValueError("a network needs at least one regressor")
    held_out = held_out_rows(
        numbers("holdout", sample.option("holdout", holdout)) if marks else holdout, len(X), seed
    )

    table, shares = np.column_stack([X[:, first:], problem.y])[~held_out], sample.weights[~held_out]
    centers = np.average(table, 0, shares)
    sizes = np.where(np.ptp(table, 0) > 0, np.sqrt(np.average((table - centers) ** 2, 0, shares)), 1)
    sizes[:-1][np.ptp(table[:, :-1], 0) == 0] = np.inf  # or the untrained weights of a constant would count
    seed_range = range(seed, seed + checked_count("seeds", seeds, 1))
    function, starts, label = _starts(hidden, activation, mean, start, len(centers) - 1, seed_range)
    scaled, parameters = _Scaled(function, first, centers, sizes), Parameters(starts[0])
    decay = np.full(
        len(parameters.names), _DECAY_TIMES_ROWS / len(table) if weight_decay is None else weight_decay, float
    )
    if mean is None:
        decay[parameters.terms["a0"] + parameters.terms["a"]] = 0

    optimizer = choose_optimizer(optimizer, len(table), len(decay))
    solution = core.train(
        scaled.standard,
        [parameters.unflatten(parameters.flatten(one)) for one in starts],
        scaled.inputs(X),
        (problem.y - centers[-1]) / sizes[-1],
        weights=sample.weights,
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
        ("Training", method + f"; best of {seeds} seeds" * (seeds > 1)),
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
        held_out,
        pd.DataFrame(runs, pd.Index(seed_range, name="seed")),
        description,
    )
