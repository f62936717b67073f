"""GLS and feasible GLS from a formula."""

from typing import Any

import jax
import numpy as np

from jaxmetrics._arguments import checked_count
from jaxmetrics._precision import own_settings
from jaxmetrics.core import ErrorStructure
from jaxmetrics.core._regression import Regression
from jaxmetrics.core.errors.known import prepare
from jaxmetrics.core.gls import MAX_ITERATIONS, checked_structure, solve_feasible, solve_known, whitened
from jaxmetrics.models.fits.estimates import warned
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.formulas.frames import Frame
from jaxmetrics.models.formulas.precedence import factorize_terms
from jaxmetrics.models.formulas.snapshots import copying_options
from jaxmetrics.models.linear.errors import bind
from jaxmetrics.models.linear.estimated_variances import allowing_for_estimation
from jaxmetrics.models.linear.gls_fit import GLSFit
from jaxmetrics.models.samples.problem import linear_problem
from jaxmetrics.models.samples.vcov import VcovOptions

_SAMPLED_ROWS = 1000


def _is_exact(X: np.ndarray, y: np.ndarray, coef: np.ndarray, fitted: np.ndarray) -> bool:
    """In the data's units, since whitening can cancel the large terms and keep their rounding."""
    ones = np.ones(len(y))
    plain = Regression(X, y - fitted, ones, ones, None, None)
    some = X[:: max(len(X) // _SAMPLED_ROWS, 1)]
    return plain.with_noise(np.sqrt(len(X) * np.mean(some**2, 0)), coef, y).is_exact


def _fit(
    formula: str,
    data: Any,
    omega: Any,
    limit: int | None,
    vcov: Any,
    cluster: Any,
    lags: Any,
    time: Any,
    unit: Any,
) -> GLSFit:
    """Without a `limit` on the iterations, nothing is estimated."""
    frame, binding = Frame(data), bind(omega)
    options = VcovOptions(vcov, cluster, lags, binding.declare_time(frame, time, unit))
    problem, design, X = linear_problem(
        formula, frame, None, None, options, binding.needed(frame), others=binding.sources(frame)
    )
    sample, y = problem.sample, problem.y
    dropped = factorize_terms(design.term_columns, X, sample.weights).dropped
    kept = X * ~dropped if dropped.any() else X
    with own_settings():
        errors = prepare(binding.on(sample), len(sample))
        if limit is None:
            (solution, regression), estimated, iterations = solve_known(kept, y, errors), {}, 0
        else:
            solution, regression = solve_feasible(kept, y, errors, limit)
            estimated, iterations = jax.device_get(solution.parameters), int(solution.iterations)
        errors = errors.given(estimated)
        parameters = binding.report(errors, estimated)
        if dropped.any():  # predictions need to know how they depend on the rest
            regression = regression._replace(X=whitened(errors, X))
    coef = solution.coef
    fitted, regression = X @ coef, allowing_for_estimation(regression, errors) if iterations else regression
    if not regression.is_exact and _is_exact(X, y, coef, fitted):
        regression = regression._replace(noise=np.inf)
    fit = GLSFit(
        problem,
        LinearMean(design, sample.columns),
        coef,
        fitted,
        bool(solution.converged),
        regression,
        options,
        options.apply(regression, sample),
        X,
        binding,
        errors,
        parameters,
        iterations,
    )
    return warned(fit)


@copying_options
def gls(
    formula: str,
    data: Any,
    omega: Any,
    *,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    unit: Any = None,
) -> GLSFit:
    """Minimise `(y - X b)' inv(Omega) (y - X b)`. The options are those of `ols`, on the whitened model.

    `omega` is known up to scale. It is a matrix with a row for each row of `data`, a column of variances,
    or an error structure with its parameters set.

    >>> fit = gls("y ~ 1", {"y": [0, 5], "v": [1, 4]}, omega="v")
    >>> fit.coef.round(9).to_dict()
    {'Intercept': 1.0}
    """
    return _fit(formula, data, omega, None, vcov, cluster, lags, time, unit)


@copying_options
def fgls(
    formula: str,
    data: Any,
    errors: ErrorStructure,
    *,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    unit: Any = None,
    max_iterations: int = MAX_ITERATIONS,
) -> GLSFit:
    """GLS with the parameters of `errors` estimated. The options are those of `ols`, on the whitened model.

    `errors` is `Heteroskedastic`, `AR`, `RandomEffects`, `Omega`, or your own `ErrorStructure`.

    >>> from jaxmetrics import Heteroskedastic
    >>> fit = fgls("y ~ 1", {"y": [-1, 1, 2, 6], "g": list("aabb")}, Heteroskedastic(group="g"))
    >>> fit.parameters["variances"].round(9).to_dict()
    {'a': 5.0, 'b': 8.0}
    """
    limit = checked_count("max_iterations", max_iterations, 1)
    return _fit(formula, data, checked_structure(errors), limit, vcov, cluster, lags, time, unit)
