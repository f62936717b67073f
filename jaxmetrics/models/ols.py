"""Least squares from a formula."""

from typing import Any

from jaxmetrics.core._regression import regress
from jaxmetrics.models.linear import LinearFit
from jaxmetrics.models.mean import LinearMean
from jaxmetrics.models.problem import linear_problem
from jaxmetrics.models.timeline import Timeline
from jaxmetrics.models.vcov import VcovOptions


def ols(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    freq_weights: Any = None,
    vcov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    unit: Any = None,
) -> LinearFit:
    """Minimise `sum w (y - X b)^2` over the rows that have no missing value.

    Args:
        formula: Such as `"log(wage) ~ educ + I(exper^2) + C(region)"`.
        data: A pandas or Polars frame, an Arrow table or a dict of columns.
        weights: Analytic weights, inverse to the errors' variances. As for every option that takes a
            column, its name or a value per row.
        freq_weights: How many identical observations each row stands for.
        vcov: `"iid"` (the default without clusters), `"HC0"` to `"HC3"`, or `"HAC"`.
        cluster: A column, or a list of two.
        lags: For HAC. By default `floor(4 (n/100)^(2/9))`.
        time: The period of each row, for HAC and tests of serial correlation. By default, the rows' order.
        unit: For a panel, the unit within which time runs.

    >>> fit = ols("y ~ x", {"x": [0, 1, 2, 3], "y": [2, 2, 4, 8]}, vcov="HC1")
    >>> fit.coef.round(6).to_dict(), fit.se.round(3).to_dict()
    ({'Intercept': 1.0, 'x': 2.0}, {'Intercept': 1.183, 'x': 0.632})
    """
    options = VcovOptions(vcov, cluster, lags, Timeline(time, unit))
    problem, design, X = linear_problem(formula, data, weights, freq_weights, options)
    sample = problem.sample
    solution, regression = regress(X, problem.y, sample.weights, sample.counts)
    return LinearFit(
        problem,
        LinearMean(design, sample.columns),
        solution.coef,
        problem.y - regression.resid,
        bool(solution.accurate),
        regression,
        options,
        options.apply(regression, sample),
        X.values,
    )
