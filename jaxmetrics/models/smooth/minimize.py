"""A user's own loss, with a linear or a nonlinear formula."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack, overload

import jax
import numpy as np

from jaxmetrics.data.formulas.design import INTERCEPT, Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.formulas.terms import positions_of
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.types import Column, DataLike, Keywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.functions.tracing import trace_function
from jaxmetrics.estimators.smooth.base import Smooth
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss
from jaxmetrics.estimators.smooth.own import AnyLoss, LossOfFitted, row_derivatives
from jaxmetrics.models.fits.mean import Mean
from jaxmetrics.models.methods.fitting import fit_model
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Cells, Figures
from jaxmetrics.models.nonlinear.mean import NonlinearMean, OnVector
from jaxmetrics.models.nonlinear.method import Nonlinear
from jaxmetrics.models.nonlinear.nls import nonlinear_method
from jaxmetrics.models.nonlinear.parameters import Bounds, Parameters
from jaxmetrics.models.smooth.fit import Inputs, LossFit, LossMethod
from jaxmetrics.models.smooth.method import IndexMethod
from jaxmetrics.models.smooth.offsets import read_offset
from jaxmetrics.models.smooth.own_loss import LossKeywords, OwnLoss, RowFunction
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings


@dataclasses.dataclass(frozen=True)
class _Own(LossMethod):
    own: OwnLoss

    title = "Minimum loss"

    def loglik(self, loss: float, y: np.ndarray, sample: Sample) -> float:
        return -loss if self.own.is_likelihood else super().loglik(loss, y, sample)


@dataclasses.dataclass(frozen=True)
class OwnLinear(_Own, IndexMethod):
    start: Mapping[str, float] | None = None

    @property
    def extras(self) -> list[str]:
        return list(self.own.extra)

    @property
    def estimator(self) -> LossOfFitted:
        return LossOfFitted(self.own.traced_loss, self.own.first_extra)

    def for_terms(self, mean: Mean) -> IndexLoss:
        start = None
        if self.start is not None:
            start = np.zeros(len(mean.names))
            for name, value in {**self.own.extra, **self.start}.items():
                start[positions_of(name, mean.names, mean.terms)] = value
        return dataclasses.replace(self.estimator, start=start, **self.own.options(mean.names, mean.terms))

    def link(self, index: np.ndarray, extra: np.ndarray) -> Derivatives:
        with own_settings():
            return row_derivatives(self.own.traced_mean, index, index, extra)


@dataclasses.dataclass(frozen=True)
class _OnOutcomeScale:
    function: Callable[[Any, jax.Array], jax.Array]
    own: OwnLoss

    def __call__(self, params: Mapping[str, jax.Array], X: jax.Array) -> jax.Array:
        fitted = self.function(params, X)
        return self.own.on_outcome_scale(fitted, [params[name] for name in self.own.extra])


@dataclasses.dataclass(frozen=True)
class OwnNonlinear(_Own):
    curve: Nonlinear

    @functools.cached_property
    def _function(self) -> OnVector:
        inner = self.curve.function
        start = dict(inner.parameters.unflatten(inner.parameters.start)) | dict(self.own.extra)
        return OnVector(_OnOutcomeScale(inner.function, self.own), Parameters(start), inner.row_wise)

    @property
    def row_wise(self) -> bool:
        return self.curve.row_wise

    def parse(self, frame: Frame, reserved: Sequence[str]) -> Parsed:
        return self.curve.parse(frame, reserved)

    def names(self, design: Design) -> list[str]:
        return self._function.parameters.names

    def values(self, coef: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self._function.values(coef, X)

    def check(self, sample: Sample, design: Design) -> None:
        self.curve.check(sample, design)

    def _estimator(self, shape: tuple[int, ...]) -> AnyLoss:
        parameters, p = self._function.parameters, len(self.curve.function.parameters.names)

        def losses(theta: jax.Array, data: tuple[jax.Array, jax.Array]) -> jax.Array:
            return jax.vmap(self.own.of_row, ((0, None), 0))(
                (self.curve.function(theta[:p], data[0]), theta[p:]), data[1]
            )

        # A column may be infinite, as the logarithm of a zero dose is.
        traced = trace_function(
            "loss", losses, parameters.start, (np.full(shape, np.inf), np.zeros(shape[0]))
        )
        return AnyLoss(traced, start=parameters.start, **self.own.options(parameters.names, parameters.terms))

    def estimator_for(self, mean: Mean, inputs: Inputs) -> Smooth:
        return self._estimator(inputs.x.shape)

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> LossFit:
        return self.solve(
            problem, NonlinearMean(design, problem.sample.columns, self._function), Inputs(X), X
        )

    def fit_cells(self, cells: Cells) -> Figures | None:
        self.curve.refuse_categories(cells.design)
        if not self.row_wise:
            return None
        width, p = cells.X.shape[1], len(self._function.parameters.names)
        return cells.fit_with(
            lambda length: self._estimator((length, width)), self.options, "none", columns=p
        )


@overload
def minimize(
    formula: str, data: DataLike, loss: RowFunction, *, by: None = None, **options: Unpack[LossKeywords]
) -> LossFit: ...
@overload
def minimize(
    formula: str, data: DataLike, loss: RowFunction, *, by: SomeColumns, **options: Unpack[LossKeywords]
) -> Grouped: ...
@copying_options
def minimize(
    formula: str,
    data: DataLike,
    loss: RowFunction,
    *,
    start: Mapping[str, float] | None = None,
    extra: Mapping[str, float] | None = None,
    mean: RowFunction | None = None,
    likelihood: bool = False,
    bounds: Bounds | None = None,
    offset: Column | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    by: SomeColumns | None = None,
    **options: Unpack[Keywords],
) -> LossFit | Grouped:
    """Minimise `sum w loss(fitted, y)`. The other options are those of `ols`, with `"HC1"` as the default.

    Args:
        formula: A linear one, which gives `fitted = X b`; or with `start`, a nonlinear one as for `nls`.
        data: A frame.
        loss: A `jax.numpy` function of one row's `fitted` and `y`, with a continuous slope.
        start: A dict of the first values of a nonlinear formula's parameters. If it has `Intercept`, the
            formula is linear, and the terms that it leaves out start at zero.
        extra: A dict of the first values of more parameters, which `loss` and `mean` get as keywords.
        mean: `mean(fitted)` is what `predict` and `slopes` report. By default it is `fitted` itself.
        likelihood: Whether the loss is minus a log-likelihood. That gives `"iid"` errors, `aic` and `bic`.
        bounds: A dict from term or parameter to `(low, high)`, with `None` for no limit.
        offset: As for `poisson`, with a linear formula.
        tol, max_steps: As for `core.minimize`.

    >>> import jax.numpy as jnp
    >>> def gamma(fitted, y):
    ...     return fitted + y / jnp.exp(fitted)
    >>> fit = minimize("y ~ 1", {"y": [1, 2, 6]}, gamma, mean=jnp.exp)
    >>> fit.fitted.round(9).tolist()
    [3.0, 3.0, 3.0]
    """
    own = OwnLoss.checked(loss, mean, extra or {}, likelihood, bounds, tol, max_steps)

    def method(frame: Frame, errors: VcovOptions) -> LossMethod:
        if start is None or INTERCEPT in start:
            return OwnLinear(formula, errors, own, start, offset=read_offset(frame, offset))
        if offset is not None:
            raise InputError("in a nonlinear formula, write the offset as a term")
        if both := set(start) & set(own.extra):
            raise InputError(f"{both.pop()!r} is in both start and extra")
        curve = nonlinear_method(formula, frame, errors, by, start)
        if curve.equation.thresholds:
            raise InputError("a loss must be smooth in every parameter, so none can be inside a comparison")
        return OwnNonlinear(curve.formula, errors, own, curve)

    return fit_model(method, data, by, **options)
