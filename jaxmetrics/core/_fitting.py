"""Run an estimator over its batch, and report the fits that failed."""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmetrics._execution import in_transformation
from jaxmetrics.core._data import Data
from jaxmetrics.core.solution import S, Solution, invalidate
from jaxmetrics.solvers.batching import batch_map, chunk_size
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


class Estimator(NamedTuple):
    """An estimator in two steps, so that a batch of outcomes shares the work on the design."""

    prepare: Callable[[Any, Any, Any], Any]
    """`(x, weights, options) -> design`."""
    fit: Callable[[Any, Any, Any, Any, Any], Solution]
    """`(design, x, y, weights, options) -> Solution`."""


@dataclasses.dataclass(frozen=True)
class _FitOne:
    """A closure that equals its copies, as a key of the compilation cache must."""

    estimator: Estimator
    dtype: np.dtype

    def __call__(self, item: dict[str, Any], shared: dict[str, Any], x: Any, options: Any) -> Solution:
        given = shared | {name: vector.astype(self.dtype) for name, vector in item.items()}
        design = (
            given["design"] if "design" in given else self.estimator.prepare(x, given["weights"], options)
        )
        return self.estimator.fit(design, x, given["y"], given["weights"], options)


def fit_batch(estimator: Estimator, data: Data, options: Any, *, chunk: int | None = None) -> Solution:
    """Fit each outcome and set of weights. By default a CPU takes one at a time, and a GPU many."""
    vectors = {"y": data.y, "weights": data.weights}
    batch = {name: vector for name, vector in vectors.items() if vector.ndim == 2}
    shared = {name: vector.astype(data.dtype) for name, vector in vectors.items() if vector.ndim == 1}
    if "weights" in shared:
        shared["design"] = estimator.prepare(data.x, shared["weights"], options)
    fit_one = _FitOne(estimator, data.dtype)
    if not batch:
        return fit_one({}, shared, data.x, options)
    chunk = chunk or chunk_size(data.x.size, on_cpu_at_most=1)
    return batch_map(fit_one, batch, shared, data.x, options, chunk=chunk)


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
