"""Flexible means, such as networks, trained for prediction."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmetrics.estimators.fitting import conclude
from jaxmetrics.estimators.functions.inputs import checked_data, trace_on
from jaxmetrics.estimators.functions.program import Program
from jaxmetrics.estimators.functions.tracing import trace_mean
from jaxmetrics.estimators.parameters import checked_starts, split_start, spread
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.runtime.arguments import checked_count, namespace, nonnegative, reject
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.batching import batch_map
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.progress import progress_bar
from jaxmetrics.runtime.types import PyTree
from jaxmetrics.solvers import training
from jaxmetrics.solvers.status import Status

GAUSS_NEWTON, ADAM = "gauss-newton", "adam"
_MOST_GAUSS_NEWTON_PARAMETERS = 400
_MOST_GAUSS_NEWTON_WORK = 3e9
_WORK_PER_REPORT = 1e10
_MAX_STEPS = 1000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainedSolution(Solution):
    """The run with the least monitored error. `loss` is its mean squared error on the training rows.

    Attributes:
        holdout_loss: The same on the held-out rows, or NaN if there are none.
        held_out: Which rows those are.
        each: A dict of every run's `loss`, `holdout_loss` and `iterations`.
    """

    holdout_loss: Any
    held_out: Any
    each: Any


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Plan:
    program: Program
    optimizer: Any
    batch_size: int


class _Task(NamedTuple):
    plan: _Plan
    constants: list[Any]
    like: Any
    decay: Array
    rows: training.Examples
    held_out: training.Examples | None

    def predict(self, theta: Array, row: Any) -> Array:
        one_row = jax.tree.map(lambda leaf: leaf[None], row)
        return (
            self.plan.program(self.constants, ravel_pytree(self.like)[1](theta), one_row)
            .reshape(())
            .astype(theta.dtype)
        )

    def monitor(self, theta: Array) -> Array:
        if self.held_out is None:
            return training.mean_square(self.predict, theta, self.rows) + self.decay @ theta**2
        return training.mean_square(self.predict, theta, self.held_out)

    @property
    def method(self) -> training.Method:
        if self.plan.optimizer == GAUSS_NEWTON:
            return training.by_gauss_newton(self.predict, self.rows, self.decay)
        optimizer = None if self.plan.optimizer == ADAM else self.plan.optimizer
        unravel = ravel_pytree(self.like)[1]
        return training.by_minibatches(
            self.predict, self.rows, self.decay, optimizer, unravel, self.plan.batch_size
        )


@jitted
def _begin(item: tuple[Array, Array], task: _Task) -> training.Run:
    return training.begin(task.method, task.monitor, item[0], jax.random.PRNGKey(item[1]))


@jitted
def _advance(run: training.Run, task: _Task, patience: Array, limit: Array) -> tuple[training.Run, Array]:
    run = training.advance(task.method, task.monitor, run, patience, limit)
    return run, training.mean_square(task.predict, run.theta, task.rows)


def choose_optimizer(optimizer: Any, rows: int, parameters: int) -> Any:
    if optimizer is None:
        small = (
            parameters <= _MOST_GAUSS_NEWTON_PARAMETERS and rows * parameters**2 <= _MOST_GAUSS_NEWTON_WORK
        )
        return GAUSS_NEWTON if small else ADAM
    if optimizer not in (GAUSS_NEWTON, ADAM) and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be {GAUSS_NEWTON!r}, {ADAM!r} or one from optax; got {optimizer!r}")
    return optimizer


def held_out_rows(holdout: Any, n: int, seed: int) -> np.ndarray:
    if np.ndim(holdout):
        if (mask := np.asarray(holdout)).shape != (n,) or not np.isin(mask, (0, 1)).all() or mask.all():
            raise InputError(f"holdout must be a share, or true for some of {n} rows; got shape {mask.shape}")
        return mask.astype(bool)
    if not 0 <= holdout < 1:
        raise InputError(f"holdout must be at least 0 and below 1; got {holdout}")
    return np.random.default_rng(seed).permutation(n) < min(np.ceil(holdout * n), n - 1)


def _rows(data: Any, mask: np.ndarray) -> training.Examples:
    x, y, weights = jax.tree.map(lambda leaf: leaf[np.flatnonzero(mask)], (data.x, data.y, data.weights))
    reject(weights.sum() == 0, lambda: "the training rows and the held-out rows must each have some weight")
    return training.Examples(x, y.astype(data.dtype), (weights / weights.sum()).astype(data.dtype))


def _flat(tree: Any, *batch: int) -> Any:
    leaves = jax.tree.leaves(tree)
    return namespace(*leaves).concatenate([leaf.reshape(*batch, -1) for leaf in leaves], -1)


def _run(
    task: _Task, runs: training.Run, patience: int, limit: int, progress: bool
) -> tuple[training.Run, Any]:
    """On its own it comes back to the host now and then, to show progress and to hear Ctrl-C."""
    advance = functools.partial(batch_map, _advance)
    if in_transformation():
        return advance(runs, task, patience, limit)
    size = len(task.decay)
    work = len(task.rows.y) * size * (size if task.plan.optimizer == GAUSS_NEWTON else 30)
    with progress_bar(limit, "step", progress) as bar:
        stride = max(1, int(_WORK_PER_REPORT / work))
        for steps in range(stride, limit + stride, stride):
            runs, losses = jax.device_get(advance(runs, task, patience, min(steps, limit)))
            bar.set_postfix(error=float(np.fmin.reduce(runs.error)), refresh=False)
            bar.update(min(stride, limit + stride - steps))
            if not training.unfinished(runs, patience, limit).any():
                break
    return runs, losses


@full_precision("x", "y")
def train(
    mean: Callable[[PyTree, PyTree], Array],
    starts: PyTree,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    optimizer: Any = None,
    weight_decay: Any = 0.0,
    holdout: Any = 0.2,
    patience: int = 10,
    max_steps: int | None = None,
    max_iterations: int | None = None,
    batch_size: int = 128,
    seed: int = 0,
    progress: bool = True,
) -> TrainedSolution:
    """Lower `sum w (y - mean(params, x))^2 / sum w + sum weight_decay params^2` while held-out error falls.

    Args:
        mean: As for `nls`, but each row's value must depend on that row alone.
        starts: A list of pytrees, each the start of a run. The runs are one batch, and the best is returned.
        x: Any pytree of arrays, each with the rows on its first axis.
        y: `(n,)`.
        weights: `(n,)`, zero or more.
        optimizer: `"gauss-newton"`, `"adam"` or any optax optimiser. By default the size of the job decides.
        weight_decay: A number, or a value per parameter laid out like a start.
        holdout: The share of rows to hold out, or a mask. With 0 the objective itself is monitored.
        patience: Stop after this many steps or epochs that do not lower the monitored error by 0.1%.
        max_steps, max_iterations: Two names for the most steps or epochs. By default 1,000.
        batch_size: The rows in a minibatch. An epoch has at least 100 of them.
        seed: For the held-out rows and the minibatches.
        progress: Whether a long fit shows a bar.

    >>> import jax.numpy as jnp
    >>> x = np.linspace(0, 1, 50)
    >>> fit = train(lambda b, x: b[0] * jnp.exp(b[1] * x), [np.ones(2)], x, 3 * np.exp(-x))
    >>> fit.coef.round(6)
    array([ 3., -1.])
    """
    data, steps = checked_data(x, y, weights), Stopping.of(None, max_steps, max_iterations).max_steps
    n = data.y.shape[-1]
    if data.batched or any(leaf.shape[:1] != (n,) for leaf in jax.tree.leaves(data.x)):
        raise InputError(f"y, weights and every array in x must have {n} rows, on their first axis")
    if not isinstance(starts, list) or not starts:
        raise TypeError(f"starts must be a list with a start for each run; got {type(starts).__name__}")
    join, xp = split_start(starts[0])[1], namespace()
    stacked = jax.tree.map(lambda *leaves: xp.stack(leaves), *(split_start(start)[0] for start in starts))
    stacked, like = checked_starts(stacked, data.dtype)
    decay, bad_decay = nonnegative("weight_decay", _flat(spread(weight_decay, like, 0)), data.dtype)
    patience, limit = (
        checked_count("patience", patience, 1),
        checked_count("max_steps", _MAX_STEPS if steps is None else steps, 1),
    )

    one_row = data._replace(x=jax.tree.map(lambda leaf: leaf[:1], data.x), y=data.y[:1])
    one_row, program, constants = trace_on(
        lambda x: trace_mean(mean, join, like, x, one_row.y.shape), one_row
    )
    data = data._replace(x=jax.tree.map(lambda leaf, row: leaf.astype(row.dtype), data.x, one_row.x))
    held_out = held_out_rows(holdout, n, seed)
    optimizer = choose_optimizer(optimizer, n - held_out.sum(), len(decay))
    plan = _Plan(program, optimizer, checked_count("batch_size", batch_size, 1))
    task = _Task(
        plan,
        constants,
        like,
        decay,
        _rows(data, ~held_out),
        _rows(data, held_out) if held_out.any() else None,
    )
    task = task if in_transformation() else jax.device_put(task)

    runs = batch_map(_begin, (_flat(stacked, len(starts)), seed + np.arange(len(starts))), task)
    reject(runs.ended.all(), lambda: "mean is NaN or infinite at every start")
    runs, losses = _run(task, runs, patience, limit, progress)

    best = xp.where(xp.isnan(runs.error), np.inf, runs.error).argmin()
    optimality = runs.state.optimality[best] if optimizer == GAUSS_NEWTON else xp.array(np.nan, data.dtype)
    endings = {
        Status.CONVERGED: runs.ended[best]
        & (optimality <= np.finfo(data.dtype).eps ** 0.5)
        & ~held_out.any(),
        Status.STOPPED_EARLY: (runs.idle[best] >= patience)
        | (runs.ended[best] & (optimizer == GAUSS_NEWTON)),
        Status.INACCURATE: runs.ended[best],
    }
    status = xp.select(list(endings.values()), list(map(int, endings)), int(Status.MAX_ITERATIONS))
    each = {
        "loss": losses,
        "holdout_loss": runs.error * (1 if held_out.any() else np.nan),
        "iterations": runs.steps,
    }
    coef = ravel_pytree(like)[1](runs.theta[best])
    dropped = jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), like)
    solution = TrainedSolution(
        coef,
        None,
        losses[best],
        optimality,
        runs.steps[best],
        status,
        dropped,
        each["holdout_loss"][best],
        held_out,
        each,
    )
    return conclude(solution, data, bad_decay.any())
