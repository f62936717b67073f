"""Least squares from a formula."""

import dataclasses
from typing import Unpack, overload

import jax.numpy as jnp
import numpy as np

from jaxmetrics.data.compressed_rows import condensed
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.precedence import factorize_terms
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.stream import Stream
from jaxmetrics.data.types import Column, DataLike, Keywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.ols import Ols, regress
from jaxmetrics.inference.diagnostics import null_residuals, r_squared
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.linear.fit import LinearFit
from jaxmetrics.models.methods.fitting import fit_formula, frame_of
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Cells, Figures, Method, droppable
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import Array


def _statistics(fit: Linearization, rows: Rows) -> dict[str, Array]:
    ones = jnp.ones_like(rows.y)
    is_centred = fit.spans(ones[:, None])[0]
    null_resid = jnp.where(is_centred, null_residuals(rows.y - rows.y[0], ones, fit.weights), rows.y)
    r2, adjusted = r_squared(fit, null_resid, is_centred)
    return {"sigma": fit.sigma, "r2": r2, "adj_r2": adjusted}


@dataclasses.dataclass(frozen=True)
class _LeastSquares(Method):
    title, seconds_alone, compilation = "Least squares", 1e-3, 1.5
    statistics = ("loss", "df_resid", "sigma", "r2", "adj_r2")

    def fit(self, problem: Problem, design: Design, X: np.ndarray) -> LinearFit:
        sample = problem.sample
        factor = factorize_terms(
            design.term_columns, X, sample.weights, sample.stream and sample.stream.example_rows
        )
        solution, regression = regress(X, problem.y, sample.weights, sample.counts, factor)
        return LinearFit(
            problem,
            LinearMean(design, sample.columns),
            solution.coef,
            problem.y - regression.resid,
            bool(solution.accurate),
            regression,
            self.options,
            self.options.apply(regression, sample),
            X,
        )

    def fit_cells(self, cells: Cells) -> Figures:
        return cells.fit_with(
            lambda _: Ols(), self.options, droppable(cells.design), _statistics, columns=cells.X.shape[1]
        )

    def fit_stream(self, stream: Stream) -> LinearFit:
        if self.options.kind(stream.examples) == "HAC":
            raise InputError("a HAC covariance needs the rows in memory; collect the data first")
        problem, X, _ = condensed(stream)
        self.check(problem.sample, stream.design)
        return self.fit(problem, stream.design, X)


@overload
def ols(formula: str, data: DataLike, *, by: None = None, **options: Unpack[Keywords]) -> LinearFit: ...
@overload
def ols(formula: str, data: DataLike, *, by: SomeColumns, **options: Unpack[Keywords]) -> Grouped: ...
@copying_options
def ols(
    formula: str,
    data: DataLike,
    *,
    weights: Column | None = None,
    freq_weights: Column | None = None,
    vcov: str | None = None,
    cluster: SomeColumns | None = None,
    lags: int | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    by: SomeColumns | None = None,
    progress: bool = True,
) -> LinearFit | Grouped:
    """Minimise `sum w (y - X b)^2` over the rows that have no missing value.

    Args:
        formula: Such as `"log(wage) ~ educ + I(exper^2) + C(region)"`, or for several outcomes
            `"cbind(y1, y2) ~ x"`.
        data: A pandas or Polars frame, an Arrow table or a dict of columns. A `pyarrow.dataset.Dataset` or a
            Polars `LazyFrame` is read in batches.
        weights: Analytic weights, inverse to the errors' variances. As for every option that takes a
            column, its name or a value per row.
        freq_weights: How many identical observations each row stands for.
        vcov: `"iid"` (the default without clusters), `"HC0"` to `"HC3"`, or `"HAC"`.
        cluster: A column, or a list of two.
        lags: For HAC. By default `floor(4 (n/100)^(2/9))`.
        time: The period of each row, for `lag`, HAC and tests of serial correlation. By default an index
            of dates, or else the rows' order.
        unit: For a panel, the unit within which time runs.
        by: A column, or a list of them. Each group of rows then gets its own fit.
        progress: Whether a long run shows a bar.

    Returns:
        A `LinearFit`, or with `by` or several outcomes a `Grouped`.

    >>> fit = ols("y ~ x", {"x": [0, 1, 2, 3], "y": [2, 2, 4, 8]}, vcov="HC1")
    >>> fit.coef.round(6).to_dict(), fit.se.round(3).to_dict()
    ({'Intercept': 1.0, 'x': 2.0}, {'Intercept': 1.183, 'x': 0.632})
    """
    frame = frame_of(data)
    method = _LeastSquares(formula, VcovOptions(vcov, cluster, lags, declare_time(frame, time, unit, by)))
    return fit_formula(method, data, frame, weights, freq_weights, by, progress)
