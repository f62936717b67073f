"""What a user says of a loss: its function of one row, its extra parameters and their limits."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.data.types import Column, Keywords
from jaxmetrics.estimators.functions.jaxprs import shape_of
from jaxmetrics.estimators.functions.program import Traced
from jaxmetrics.estimators.functions.row_wise import sums_over_rows
from jaxmetrics.estimators.functions.tracing import trace_function
from jaxmetrics.estimators.stopping import Stopping
from jaxmetrics.models.nonlinear.parameters import Bounds, limits_by_name
from jaxmetrics.runtime.arguments import checked, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.solvers import gauss_newton, newton

RowFunction = Callable[..., jax.Array]
Index = tuple[jax.Array, jax.Array]
"""A fitted value and the extra parameters."""


class LossKeywords(Keywords, total=False):
    start: Mapping[str, float] | None
    extra: Mapping[str, float] | None
    mean: RowFunction | None
    likelihood: bool
    bounds: Bounds | None
    offset: Column | None
    tol: float | None
    max_steps: int | None


@dataclasses.dataclass(frozen=True)
class _Named:
    """It opens as the function of that name."""

    path: str

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return pkgutil.resolve_name, (self.path,)


def _by_name(function: RowFunction | None) -> RowFunction | _Named | None:
    """`pickle` cannot find JAX's own functions, such as `jnp.exp`."""
    name = getattr(function, "__name__", "")
    homes = [
        module
        for module in (jnp, jax.nn, jax.scipy.special)
        if name and getattr(module, name, None) is function
    ]
    return _Named(f"{homes[0].__name__}:{name}") if homes else function


@dataclasses.dataclass(frozen=True)
class OwnLoss:
    loss: RowFunction
    mean: RowFunction | None
    extra: Mapping[str, float]
    is_likelihood: bool
    bounds: Bounds | None
    tol: float
    max_steps: float

    @classmethod
    def checked(
        cls,
        loss: RowFunction,
        mean: RowFunction | None,
        extra: Mapping[str, float],
        likelihood: bool,
        bounds: Bounds | None,
        tol: float | None,
        max_steps: int | None,
    ) -> "OwnLoss":
        if not callable(loss) or not (mean is None or callable(mean)):
            raise TypeError("loss must be a function loss(fitted, y), and mean a function mean(fitted)")
        if not isinstance(extra, Mapping) or not isinstance(bounds, Mapping | None):
            raise TypeError(
                'extra and bounds are dicts, as in extra={"sigma": 1}, bounds={"sigma": (0.01, None)}'
            )
        values = {
            name: float(checked(name, shaped(name, value, ()), float, np.isfinite, "finite")[0])
            for name, value in extra.items()
        }
        stopping = Stopping(tol, max_steps).checked(
            gauss_newton.tolerance(np.dtype(float)), newton.MAX_STEPS, np.dtype(float)
        )
        own = cls(loss, mean, values, bool(likelihood), bounds, float(stopping[0]), float(stopping[1]))
        _ = (
            own.traced_loss,
            own.traced_mean,
        )  # so that a fault in them raises now, and later edits do not reach them
        return own

    def __getstate__(self) -> dict[str, object]:
        """A program cannot be pickled, so it is traced again on first use."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | {
            "mean": _by_name(self.mean)
        }

    @property
    def first_extra(self) -> np.ndarray:
        return np.array(list(self.extra.values()), float)

    def of_row(self, index: Index, y: jax.Array) -> jax.Array:
        return jnp.asarray(self.loss(index[0], y, **dict(zip(self.extra, index[1], strict=True))))

    def on_outcome_scale(self, fitted: jax.Array, extra: Iterable[jax.Array]) -> jax.Array:
        """`mean` gets the extra parameters that it names."""
        if self.mean is None:
            return fitted
        named = inspect.signature(self.mean).parameters
        return jnp.asarray(
            self.mean(
                fitted, **{name: one for name, one in zip(self.extra, extra, strict=True) if name in named}
            )
        )

    def _traced(self, name: str, function: Callable[[Index, jax.Array], jax.Array]) -> Traced:
        def trace(*shape: int) -> Traced:
            return trace_function(name, function, (np.zeros(shape), self.first_extra), np.zeros(shape))

        with own_settings():
            one = trace()
            (result,) = one.program.jaxpr.outvars
            if shape_of(result).shape or sums_over_rows(lambda n: trace(n).program):
                raise InputError(
                    f"{name} must give one row's value from that row alone: no sum or median over rows, "
                    "and no other column. Compute such a number first, or use core.minimize"
                )
        return jax.device_get(one)

    @functools.cached_property
    def traced_loss(self) -> Traced:
        return self._traced("loss", self.of_row)

    @functools.cached_property
    def traced_mean(self) -> Traced:
        return self._traced("mean", lambda index, _: self.on_outcome_scale(*index))

    def options(self, names: Sequence[str], terms: Mapping[str, list[int]]) -> dict[str, Any]:
        """Those of a `Smooth` estimator."""
        limits = tuple(limits_by_name(self.bounds, names, terms)) if self.bounds else None
        return {
            "bounds": limits,
            "tol": self.tol,
            "max_steps": self.max_steps,
            "is_likelihood": self.is_likelihood,
        }
