"""Run an estimator over its batch, and report the fits that failed."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.contract import Estimator, Finish, Rows
from jaxmetrics.estimators.data import Data, on_device
from jaxmetrics.estimators.solution import S, Solution, invalidate
from jaxmetrics.runtime.backend import dispatch, in_numpy, shapes_of
from jaxmetrics.runtime.batching import batch_map, on_every_core, stacked
from jaxmetrics.runtime.devices import current_mesh
from jaxmetrics.runtime.execution import in_transformation, on_host
from jaxmetrics.runtime.types import Array, PyTree
from jaxmetrics.solvers.status import Status


class ConvergenceWarning(RuntimeWarning):
    """Some fits of a call did not converge."""


_QUIET = ContextVar("quiet", default=False)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a caller that reports failed fits itself. `warnings.catch_warnings` would affect other threads."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn_of_failure(message: str) -> None:
    """At the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxmetrics."):
        frame, level = frame.f_back, level + 1
    if not _QUIET.get():
        warnings.warn(message, ConvergenceWarning, stacklevel=level)


@dataclasses.dataclass(frozen=True)
class _FitOne:
    """A closure that equals its copies, as a key of the compilation cache must."""

    dtype: np.dtype

    def __call__(
        self,
        item: dict[str, Array],
        shared: dict[str, PyTree],
        x: PyTree,
        estimator: Estimator,
        finish: Finish | None,
    ) -> Solution:
        given = shared | {name: vector.astype(self.dtype) for name, vector in item.items()}
        design = given["design"] if "design" in given else estimator.prepare(x, given["weights"])
        return estimator.complete(design, Rows(x, given["y"], given["weights"]), finish)


def fit_batch(
    estimator: Estimator, data: Data, finish: Finish | None = None, design: PyTree = None
) -> Solution:
    """Fit each outcome and set of weights. They share the `design` if it is given, or if they can."""
    if on_host() and not (data.batched and current_mesh()) and estimator.suits_host(data):
        return _fit_batch(estimator, data, finish, design, is_plain=True)
    job = shapes_of((estimator, data.x, finish)), data.batched
    with dispatch(job, data.fits * estimator.numpy_seconds(data), estimator.compilation):
        placed = on_device(data, may_pad=finish is None) if estimator.pads_rows else data
        return _fit_batch(estimator, placed, finish, design, bool(in_numpy()))


def _fit_batch(
    estimator: Estimator, data: Data, finish: Finish | None, design: PyTree, is_plain: bool
) -> Solution:
    if is_plain:
        data, (estimator, finish) = data.on_host(), jax.device_get((estimator, finish))
    vectors = {"y": data.y, "weights": data.weights}
    batch = {name: vector for name, vector in vectors.items() if vector.ndim == 2}
    shared = {
        name: vector if is_plain else vector.astype(data.dtype)
        for name, vector in vectors.items()
        if vector.ndim == 1
    }
    if design is not None or "weights" in shared:
        shared["design"] = estimator.prepare(data.x, shared["weights"]) if design is None else design
    fit_one, others = _FitOne(data.dtype), (shared, data.x, estimator, finish)
    if not batch:
        return fit_one({}, *others)
    if is_plain:
        return stacked(
            on_every_core(
                lambda k: fit_one({name: all_[k] for name, all_ in batch.items()}, *others),
                range(data.fits),
                data.size,
            )
        )
    return batch_map(fit_one, batch, *others, chunk=estimator.chunk(data))


def conclude(solution: S, data: Data, invalid_options: Any = False) -> S:
    """Inside a transformation, mark the fits that had bad input. Outside, warn once about failed fits."""
    if in_transformation():
        shape = solution.status.shape
        invalid_data = jnp.expand_dims(data.invalid, range(jnp.ndim(data.invalid), len(shape)))
        invalid = jnp.broadcast_to(invalid_data, shape) | jnp.broadcast_to(invalid_options, shape)
        return invalidate(solution, invalid, Status.INVALID_INPUT)
    codes = np.asarray(solution.status)
    if len(failed := codes[(codes != int(Status.CONVERGED)) & (codes != int(Status.STOPPED_EARLY))]):
        failures, counts = np.unique(failed, return_counts=True)
        kinds = ", ".join(
            f"{count} {Status(code).name}" for code, count in zip(failures, counts, strict=True)
        )
        warn_of_failure(f"{counts.sum()} of {codes.size} fits did not converge ({kinds}); see `status`")
    return solution
