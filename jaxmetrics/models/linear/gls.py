"""GLS and feasible GLS from a formula."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import TypeAlias, Unpack, overload

import jax
import numpy as np
import pandas as pd

from jaxmetrics.core import ErrorStructure
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.precedence import factorize_terms
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.types import Column, DataLike, GlsKeywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.errors.known import prepare
from jaxmetrics.estimators.gls import MAX_ITERATIONS, checked_structure, solve_feasible, solve_known, whitened
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.linear.errors import Binding, bind
from jaxmetrics.models.linear.estimated_variances import allowing_for_estimation
from jaxmetrics.models.linear.gls_fit import GLSFit, weighed
from jaxmetrics.models.methods.fitting import fit_formula
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Method
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.precision import own_settings

_SAMPLED_ROWS = 1000

KnownOmega: TypeAlias = ErrorStructure | Column | pd.DataFrame


def _is_exact(X: np.ndarray, y: np.ndarray, coef: np.ndarray, fitted: np.ndarray) -> bool:
    """In the data's units, since whitening can cancel the large terms and keep their rounding."""
    ones = np.ones(len(y))
    plain = Linearization(X, y - fitted, ones, ones, None, None)
    some = X[:: max(len(X) // _SAMPLED_ROWS, 1)]
    return plain.with_noise(np.sqrt(len(X) * np.mean(some**2, 0)), coef, y).is_exact


@dataclasses.dataclass(frozen=True)
class GlsMethod(Method):
    binding: Binding
    limit: int | None
    """On the iterations. Without one, nothing is estimated."""

    statistics = ("loss", "df_resid", "sigma", "r2", "adj_r2")

    @property
    def title(self) -> str:
        return "GLS" if self.limit is None else "FGLS"

    def needed(self, frame: Frame) -> list[pd.Series]:
        return self.binding.needed(frame)

    def parse(self, frame: Frame, reserved: Sequence[str]) -> Parsed:
        return super().parse(frame, [*reserved, *self.binding.sources(frame)])

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> GLSFit:
        sample, y, binding = problem.sample, problem.y, copy.copy(self.binding)
        dropped = factorize_terms(design.term_columns, X, sample.weights).dropped
        kept, outcome = weighed(X * ~dropped if dropped.any() else X, sample), weighed(y, sample)
        with own_settings():
            errors = prepare(binding.on(sample), len(sample))
            if self.limit is None:
                (solution, regression), estimated, iterations = solve_known(kept, outcome, errors), {}, 0
            else:
                solution, regression = solve_feasible(kept, outcome, errors, self.limit)
                estimated, iterations = jax.device_get(solution.parameters), int(solution.iterations)
            errors = errors.given(estimated)
            parameters = binding.report(errors, estimated)
            if dropped.any():  # predictions need to know how they depend on the rest
                regression = regression._replace(X=whitened(errors, weighed(X, sample)))
        coef = solution.coef
        fitted, regression = (
            X @ coef,
            allowing_for_estimation(regression, errors) if iterations else regression,
        )
        if not regression.is_exact and _is_exact(X, y, coef, fitted):
            regression = regression._replace(noise=np.inf)
        return GLSFit(
            problem,
            LinearMean(design, sample.columns),
            coef,
            fitted,
            bool(solution.converged),
            regression,
            self.options,
            self.options.apply(regression, sample),
            X,
            binding,
            errors,
            parameters,
            iterations,
        )


def _fit(
    formula: str,
    data: DataLike,
    omega: KnownOmega,
    limit: int | None,
    by: SomeColumns | None,
    *,
    weights: Column | None = None,
    vcov: str | None = None,
    cluster: SomeColumns | None = None,
    lags: int | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    progress: bool = True,
) -> GLSFit | Grouped:
    frame, binding = Frame(data), bind(omega)
    options = VcovOptions(vcov, cluster, lags, binding.declare_time(frame, time, unit, by))
    return fit_formula(GlsMethod(formula, options, binding, limit), data, frame, weights, None, by, progress)


@overload
def gls(
    formula: str, data: DataLike, omega: KnownOmega, *, by: None = None, **options: Unpack[GlsKeywords]
) -> GLSFit: ...
@overload
def gls(
    formula: str, data: DataLike, omega: KnownOmega, *, by: SomeColumns, **options: Unpack[GlsKeywords]
) -> Grouped: ...
@copying_options
def gls(
    formula: str,
    data: DataLike,
    omega: KnownOmega,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[GlsKeywords],
) -> GLSFit | Grouped:
    """Minimise `(y - X b)' inv(Omega) (y - X b)`. The options are those of `ols` but `freq_weights`.

    `omega` is known up to scale. It is a matrix with a row for each row of `data`, a column of variances,
    or an error structure with its parameters set. `weights` divide the variances, and leave the correlations.

    >>> fit = gls("y ~ 1", {"y": [0, 5], "v": [1, 4]}, omega="v")
    >>> fit.coef.round(9).to_dict()
    {'Intercept': 1.0}
    """
    return _fit(formula, data, omega, None, by, **options)


@overload
def fgls(
    formula: str,
    data: DataLike,
    errors: ErrorStructure,
    *,
    by: None = None,
    max_iterations: int = MAX_ITERATIONS,
    **options: Unpack[GlsKeywords],
) -> GLSFit: ...
@overload
def fgls(
    formula: str,
    data: DataLike,
    errors: ErrorStructure,
    *,
    by: SomeColumns,
    max_iterations: int = MAX_ITERATIONS,
    **options: Unpack[GlsKeywords],
) -> Grouped: ...
@copying_options
def fgls(
    formula: str,
    data: DataLike,
    errors: ErrorStructure,
    *,
    by: SomeColumns | None = None,
    max_iterations: int = MAX_ITERATIONS,
    **options: Unpack[GlsKeywords],
) -> GLSFit | Grouped:
    """GLS with the parameters of `errors` estimated. The options are those of `ols` but `freq_weights`.

    `errors` is `Heteroskedastic`, `AR`, `RandomEffects`, `Omega`, or your own `ErrorStructure`.

    >>> from jaxmetrics import Heteroskedastic
    >>> fit = fgls("y ~ 1", {"y": [-1, 1, 2, 6], "g": list("aabb")}, Heteroskedastic(group="g"))
    >>> fit.parameters["variances"].round(9).to_dict()
    {'a': 5.0, 'b': 8.0}
    """
    limit = checked_count("max_iterations", max_iterations, 1)
    return _fit(formula, data, checked_structure(errors), limit, by, **options)
